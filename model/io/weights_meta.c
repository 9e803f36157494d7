#include "model/io/weights_meta.h"

#include "base/columns.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static json_t *numbers_json(Numbers numbers)
{
    json_t *list = json_array();
    for (int i = 0; i < numbers.count; i++)
        json_array_append_new(list, json_real(numbers.values[i]));
    return list;
}

const char *weights_meta_text(Arena *arena, const WeightsMeta *meta)
{
    json_t *dims = json_integers(meta->input.dims, meta->input.rank);
    json_t *names = meta->class_names ? json_array() : NULL;
    for (int64_t i = 0; names && i < meta->class_count; i++)
        json_array_append_new(names, json_string(meta->class_names[i]));
    json_auto_t *value =
        json_pack("{s:o, s:s, s:o, s:o, s:I, s:o*}", "input", dims, "type",
                  type_name(meta->input.type), "mean", numbers_json(meta->mean), "std",
                  numbers_json(meta->std), "outputs", (json_int_t)meta->outputs, "classes", names);
    if (meta->resize)
        json_object_update_new(value, json_pack("{s:s, s:f, s:s}", "resize", meta->resize,
                                                "crop_fraction", meta->crop_fraction,
                                                "interpolation", meta->interpolation));
    if (meta->bit_depth)
        json_object_set_new(value, "bit_depth", json_integer(meta->bit_depth));
    if (meta->features)
        json_object_set_new(value, "features", json_loads(meta->features, 0, NULL));
    if (meta->target_scales)
        json_object_set_new(value, "target_scales", json_loads(meta->target_scales, 0, NULL));
    if (meta->model)
        json_object_set_new(value, "model", json_loads(meta->model, 0, NULL));
    if (meta->base)
        json_object_set_new(value, "base", json_string(meta->base));
    return json_exact_text(arena, value);
}

static Numbers read_numbers(Arena *arena, const json_t *list)
{
    Numbers numbers = {(int)json_array_size(list), ARENA_NEW(arena, double, json_array_size(list))};
    for (int i = 0; i < numbers.count; i++)
        numbers.values[i] = json_number_value(json_array_get(list, i));
    return numbers;
}

static const char *read_word(Arena *arena, const json_t *word)
{
    return json_is_string(word) ? arena_format(arena, "%s", json_string_value(word)) : NULL;
}

static void read_preprocessing(WeightsMeta *meta, Arena *arena, const json_t *object)
{
    meta->mean = read_numbers(arena, json_object_get(object, "mean"));
    meta->std = read_numbers(arena, json_object_get(object, "std"));
    meta->resize = read_word(arena, json_object_get(object, "resize"));
    meta->crop_fraction = json_number_value(json_object_get(object, "crop_fraction"));
    meta->interpolation = read_word(arena, json_object_get(object, "interpolation"));
    int64_t bits = json_integer_at(object, "bit_depth");
    meta->bit_depth = bits >= 8 && bits < 16 ? bits : 0;
    const json_t *features = json_object_get(object, "features");
    meta->features = json_is_object(features) ? json_exact_text(arena, features) : NULL;
}

static bool read_input(Shape *input, const json_t *dims, const char *type)
{
    static const DataType stored_types[] = {TYPE_U8, TYPE_U16, TYPE_F32, TYPE_I32};
    bool known = false;
    for (int i = 0; i < COUNT_OF(stored_types) && !known; i++) {
        input->type = stored_types[i];
        known = strcmp(type, type_name(input->type)) == 0;
    }
    input->rank = (int)json_array_size(dims);
    known = known && (input->rank == 1 || input->rank == 3);
    for (int i = 0; known && i < input->rank; i++) {
        input->dims[i] = json_integer_value(json_array_get(dims, i));
        known = input->dims[i] > 0;
    }
    return known && shape_elements(*input) <= INT32_MAX && shape_columns(*input) <= MAX_COLUMNS;
}

static bool read_own(WeightsMeta *meta, Arena *arena, const char *text, Error *err)
{
    json_auto_t *value = json_loads(text, 0, NULL);
    json_t *dims = NULL;
    json_t *names = NULL;
    const char *type = NULL;
    json_int_t outputs = 0;
    bool whole = json_unpack(value, "{s:o, s:s, s:I, s?o}", "input", &dims, "type", &type,
                             "outputs", &outputs, "classes", &names) == 0 &&
                 read_input(&meta->input, dims, type) && outputs > 0;
    meta->outputs = outputs;
    read_preprocessing(meta, arena, value);
    const json_t *model = json_object_get(value, "model");
    meta->model = json_is_object(model) ? json_exact_text(arena, model) : NULL;
    const json_t *scales = json_object_get(value, "target_scales");
    meta->target_scales = json_is_object(scales) ? json_exact_text(arena, scales) : NULL;
    meta->base = read_word(arena, json_object_get(value, "base"));
    meta->class_count = (int64_t)json_array_size(names);
    const char **copies = ARENA_NEW(arena, const char *, meta->class_count);
    for (int64_t i = 0; whole && i < meta->class_count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        whole = name != NULL;
        copies[i] = arena_format(arena, "%s", name ? name : "");
    }
    meta->class_names = names ? copies : NULL;
    return whole || refuse(err, "the \"%s\" entry of its metadata is damaged", WEIGHTS_META_KEY);
}

bool weights_meta_parse(WeightsMeta *meta, Arena *arena, const Safetensors *stored, Error *err)
{
    *meta = (WeightsMeta){0};
    const char *own = json_text_at(stored->metadata, WEIGHTS_META_KEY);
    return !own || read_own(meta, arena, own, err);
}

bool weights_meta_read(WeightsMeta *meta, Arena *arena, const char *path, Error *err)
{
    ScopedSafetensors stored = {0};
    if (!safetensors_open(&stored, path, err))
        return false;
    return weights_meta_parse(meta, arena, &stored, err) || fail_within(err, "%s", path);
}

bool weights_meta_read_numbers(Numbers *numbers, const json_t *config, const char *key,
                               Arena *arena, Error *err)
{
    const json_t *value = json_member(config, key);
    if (!value)
        return true;
    bool is_list = json_array_size(value) > 0;
    int count = is_list ? (int)json_array_size(value) : 1;
    *numbers = (Numbers){count, ARENA_NEW(arena, double, count)};
    for (int i = 0; i < count; i++) {
        const json_t *number = is_list ? json_array_get(value, i) : value;
        if (!json_is_number(number))
            return refuse(err, "its %s is %.80s, and must be a list of numbers", key,
                          json_format(arena, value, JSON_REAL_PRECISION(15)));
        numbers->values[i] = json_number_value(number);
    }
    return true;
}

json_t *weights_meta_per_channel(Numbers numbers, int64_t channels)
{
    json_t *list = json_array();
    for (int64_t c = 0; c < channels; c++)
        json_array_append_new(list, json_real(numbers.values[numbers.count == 1 ? 0 : c]));
    return list;
}

void weights_meta_assume_imagenet(WeightsMeta *meta)
{
    static double mean[] = {0.485, 0.456, 0.406};
    static double std[] = {0.229, 0.224, 0.225};
    if (!meta->mean.count)
        meta->mean = (Numbers){COUNT_OF(mean), mean};
    if (!meta->std.count)
        meta->std = (Numbers){COUNT_OF(std), std};
}

int64_t weights_meta_first_other_class(const WeightsMeta *a, const WeightsMeta *b)
{
    int64_t shared = a->class_names && b->class_names ? smaller(a->class_count, b->class_count) : 0;
    for (int64_t c = 0; c < shared; c++)
        if (strcmp(a->class_names[c], b->class_names[c]) != 0)
            return c;
    return -1;
}

const char *class_name(Arena *arena, const WeightsMeta *meta, int64_t index)
{
    return meta->class_names && index < meta->class_count
               ? meta->class_names[index]
               : arena_format(arena, "%lld", (long long)index);
}

const char *weights_file(Arena *arena, const char *path)
{
    if (!path_is_folder(path))
        return path;
    bool is_sharded = !folder_has(path, FILE_WEIGHTS) && folder_has(path, FILE_WEIGHTS_INDEX);
    return arena_format(arena, "%s/%s", path, is_sharded ? FILE_WEIGHTS_INDEX : FILE_WEIGHTS);
}
