#include "model/signature.h"

#include "base/columns.h"
#include "base/text_file.h"
#include "model/safetensors.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { IMAGENET_CLASSES = 1000 };

static json_t *numbers_json(Numbers numbers)
{
    json_t *list = json_array();
    for (int i = 0; i < numbers.count; i++)
        json_array_append_new(list, json_real(numbers.values[i]));
    return list;
}

const char *signature_text(Arena *arena, const Signature *signature)
{
    json_t *dims = json_array();
    for (int i = 0; i < signature->input.rank; i++)
        json_array_append_new(dims, json_integer(signature->input.dims[i]));
    json_t *names = signature->class_names ? json_array() : NULL;
    for (int64_t i = 0; names && i < signature->class_count; i++)
        json_array_append_new(names, json_string(signature->class_names[i]));
    json_t *value = json_pack("{s:o, s:s, s:o, s:o, s:I, s:o*}", "input", dims, "type",
                              type_name(signature->input.type), "mean",
                              numbers_json(signature->mean), "std", numbers_json(signature->std),
                              "outputs", (json_int_t)signature->outputs, "classes", names);
    char *text = json_dumps(value, JSON_COMPACT);
    const char *kept = arena_format(arena, "%s", text);
    free(text);
    json_decref(value);
    return kept;
}

static Numbers read_numbers(Arena *arena, const json_t *list)
{
    Numbers numbers = {(int)json_array_size(list), ARENA_NEW(arena, double, json_array_size(list))};
    for (int i = 0; i < numbers.count; i++)
        numbers.values[i] = json_number_value(json_array_get(list, i));
    return numbers;
}

static void read_normalization(Signature *signature, Arena *arena, const json_t *object)
{
    signature->mean = read_numbers(arena, json_object_get(object, "mean"));
    signature->std = read_numbers(arena, json_object_get(object, "std"));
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

static bool read_own(Signature *signature, Arena *arena, const char *text, Error *err)
{
    json_t *value = json_loads(text, 0, NULL);
    json_t *dims = NULL;
    json_t *names = NULL;
    const char *type = NULL;
    json_int_t outputs = 0;
    bool whole = json_unpack(value, "{s:o, s:s, s:I, s?o}", "input", &dims, "type", &type,
                             "outputs", &outputs, "classes", &names) == 0 &&
                 read_input(&signature->input, dims, type) && outputs > 0;
    signature->outputs = outputs;
    read_normalization(signature, arena, value);
    signature->class_count = (int64_t)json_array_size(names);
    const char **copies = ARENA_NEW(arena, const char *, signature->class_count);
    for (int64_t i = 0; whole && i < signature->class_count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        whole = name != NULL;
        copies[i] = arena_format(arena, "%s", name ? name : "");
    }
    signature->class_names = names ? copies : NULL;
    json_decref(value);
    return whole || refuse(err, "the \"%s\" entry of its metadata is damaged", SIGNATURE_KEY);
}

static bool has_imagenet_head(const Safetensors *stored)
{
    static const char *const heads[] = {"fc.weight", "classifier.1.weight", "classifier.weight"};
    for (int i = 0; i < COUNT_OF(heads); i++) {
        const json_t *dims = json_object_get(json_object_get(stored->tensors, heads[i]), "shape");
        if (json_integer_value(json_array_get(dims, 0)) == IMAGENET_CLASSES)
            return true;
    }
    return false;
}

static bool read_foreign(Signature *signature, Arena *arena, const Safetensors *stored,
                         const char *path, Error *err)
{
    const char *folder = dirname(arena_format(arena, "%s", path));
    const char *beside = arena_format(arena, "%s/config.json", folder);
    json_t *config = NULL;
    if (access(beside, F_OK) == 0 && !text_file_read_object(&config, NULL, arena, beside, err)) {
        error_append(err, "mend it, or state data.normalize");
        return false;
    }
    read_normalization(signature, arena, json_object_get(config, "pretrained_cfg"));
    json_decref(config);
    static double mean[] = {0.485, 0.456, 0.406};
    static double std[] = {0.229, 0.224, 0.225};
    if (!signature->mean.count && has_imagenet_head(stored)) {
        signature->mean = (Numbers){COUNT_OF(mean), mean};
        signature->std = (Numbers){COUNT_OF(std), std};
    }
    return true;
}

bool signature_read(Signature *signature, Arena *arena, const char *path, Error *err)
{
    *signature = (Signature){0};
    Safetensors stored;
    if (!safetensors_open(&stored, path, err)) {
        if (access(path, F_OK) != 0)
            error_append(err,
                         "Lockstep downloads nothing: name a file, or the folder that holds its "
                         "model.safetensors");
        return false;
    }
    const char *own = json_string_value(json_object_get(stored.metadata, SIGNATURE_KEY));
    bool read = own ? read_own(signature, arena, own, err) || fail_within(err, "%s", path)
                    : read_foreign(signature, arena, &stored, path, err);
    safetensors_close(&stored);
    return read;
}

int64_t signature_first_other_class(const Signature *a, const Signature *b)
{
    int64_t shared = a->class_names && b->class_names ? smaller(a->class_count, b->class_count) : 0;
    for (int64_t c = 0; c < shared; c++)
        if (strcmp(a->class_names[c], b->class_names[c]) != 0)
            return c;
    return -1;
}

const char *class_name(Arena *arena, const Signature *signature, int64_t index)
{
    return signature->class_names && index < signature->class_count
               ? signature->class_names[index]
               : arena_format(arena, "%lld", (long long)index);
}

const char *weights_file(Arena *arena, const char *path)
{
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return is_folder ? arena_format(arena, "%s/model.safetensors", path) : path;
}
