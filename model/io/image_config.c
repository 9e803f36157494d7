#include "model/io/image_config.h"

#include "model/io/config.h"
#include "model/io/timm_config.h"

#include <string.h>

/* The tensors tell the channels, and the last three choose what a backbone returns. */
static const char common_keys[] = "image_size num_channels initializer_range drop_path_rate "
                                  "out_features out_indices stage_names";

bool image_config_has_type(const char *model_type)
{
    int type = model_type ? words_find(model_types, model_type) : -1;
    return type >= 0 && families[type]->transformers_image;
}

static const char *known_types(Arena *arena)
{
    const char *names[FAMILY_COUNT + 1] = {0};
    for (int type = 0, count = 0; families[type]; type++)
        if (families[type]->transformers_image)
            names[count++] = model_types[type];
    return words_joined(arena, names);
}

static bool is_own_key(Choice type, const char *key)
{
    const Family *family = families[type];
    for (int i = 0; i < family->field_count; i++)
        if (strcmp(family->fields[i].key, key) == 0 &&
            field_applies(&family->fields[i], model_types[type]))
            return true;
    return false;
}

/* Adds the family's own keys. */
static void describe_settings(json_t *object, const ModelSettings *settings)
{
    for (int i = 0; i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        if (is_own_key(settings->type, field->key) && model_field(settings, field->key) == field)
            json_object_set_new(object, field->key, config_describe_key(settings, field));
    }
}

const char *image_settings_text(Arena *arena, const ModelSettings *settings)
{
    const Family *family = model_family(settings);
    bool is_renamed = model_has_transformers_names(settings);
    if (!is_renamed && !(family->timm && family->timm->read_args))
        return NULL;
    json_auto_t *keys = json_pack("{s:s}", "type", model_types[settings->type]);
    if (is_renamed && family_has_two_namings(family))
        json_object_set_new(keys, "names", json_string("transformers"));
    describe_settings(keys, settings);
    return json_exact_text(arena, keys);
}

/* JSON is YAML, so the keys are read and checked as a recipe's are. */
bool image_settings_parse(Architecture *architecture, Arena *arena, const char *text, Error *err)
{
    Item *keys;
    ModelSettings *model = &architecture->model;
    SourcePosition place = {.file = "its model", .folder = "/"};
    if (!document_parse_value(&keys, arena, text, place, "", err) ||
        !settings_read(model, &model_section, keys, "", arena, err))
        return false;
    architecture->timm = model_family(model)->timm;
    architecture->tells_all_keys = true;
    return architecture->timm || refuse(err, "its model is of no image family");
}

static bool read_settings(Architecture *architecture, Arena *arena, Choice type, json_t *config,
                          Error *err)
{
    json_auto_t *keys = json_pack("{s:s}", "type", model_types[type]);
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        if (is_own_key(type, key))
            json_object_set(keys, key, value);
    return image_settings_parse(architecture, arena, json_exact_text(arena, keys), err);
}

static bool has_all_of(const json_t *config, json_t *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach (wanted, key, value)
        if (!json_equal(value, json_object_get(config, key)))
            return false;
    return true;
}

static void take_timm_model(Architecture *architecture, Choice type, const char *name)
{
    const Family *family = families[type];
    const TimmModel *model = family->timm->models;
    while (strcmp(model->name, name) != 0)
        model++;
    *architecture = (Architecture){.timm = family->timm, .model.type = type};
    for (int i = 0; i < family->field_count; i++) {
        const Field *field = &family->fields[i];
        memcpy(architecture->model.own + field->offset,
               (const char *)model->settings + field->offset, field->size);
    }
}

static bool read_variant(Architecture *architecture, Arena *arena, Choice type,
                         const json_t *config, Error *err)
{
    const char **names = NULL;
    int count = 0;
    const ConfigVariant *variant = families[type]->transformers_image->variants;
    for (; variant->timm_name; variant++) {
        json_auto_t *wanted = json_loads(variant->json, 0, NULL);
        if (has_all_of(config, wanted)) {
            take_timm_model(architecture, type, variant->timm_name);
            return true;
        }
        ARENA_APPEND(arena, names, count, variant->timm_name);
    }
    ARENA_APPEND(arena, names, count, NULL);
    return refuse(err, "its sizes are those of no %s that Lockstep has; use a %s",
                  model_types[type], words_joined(arena, names));
}

static bool check_keys(Choice type, json_t *config, const json_t *defaults, Error *err)
{
    const TransformersImageFamily *family = families[type]->transformers_image;
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        bool is_known = is_own_key(type, key) || json_object_get(defaults, key) ||
                        words_include(common_keys, key) ||
                        words_include(family->harmless_keys, key);
        if (!config_check_key(key, value, family->fixed, is_known, model_types[type], err))
            return false;
    }
    return true;
}

/* `image_size` is a side, or both. */
static void read_input(WeightsMeta *meta, const json_t *config)
{
    const json_t *size = json_member(config, "image_size");
    int64_t height = json_integer_value(json_is_array(size) ? json_array_get(size, 0) : size);
    int64_t width = json_integer_value(json_is_array(size) ? json_array_get(size, 1) : size);
    if (height > 0 && width > 0)
        meta->input = SHAPE(TYPE_U8, height, width, 3);
}

bool image_config_read(Pretrained *pretrained, Arena *arena, json_t *config, Error *err)
{
    const char *name = json_text_at(config, "model_type");
    if (!image_config_has_type(name))
        return refuse(err,
                      "this is a folder of transformers with the model_type %s; of its image "
                      "models, use a %s, or else one of timm",
                      word_quoted(name).text, known_types(arena));
    Choice type = (Choice)words_find(model_types, name);
    const TransformersImageFamily *family = families[type]->transformers_image;
    json_auto_t *whole = json_loads(family->defaults ? family->defaults : "{}", 0, NULL);
    if (!check_keys(type, config, whole, err))
        return false;
    json_object_update(whole, config);

    Architecture *architecture = &pretrained->architecture;
    if (family->variants && !read_variant(architecture, arena, type, whole, err))
        return false;
    if (!family->variants && !read_settings(architecture, arena, type, whole, err))
        return false;
    architecture->model.names = NAMES_TRANSFORMERS;
    if (json_number_at(config, "drop_path_rate") > 0)
        pretrained->regularizer = "drop_path_rate";
    read_input(&pretrained->meta, config);
    return true;
}

static bool describe_variant(json_t *config, const ModelSettings *settings, Error *err)
{
    const char *name = timm_architecture(settings);
    const ConfigVariant *variant = model_family(settings)->transformers_image->variants;
    while (variant->timm_name && (!name || strcmp(variant->timm_name, name) != 0))
        variant++;
    if (!variant->timm_name)
        return refuse(err, "transformers has no such %s; export it --for onnx",
                      model_types[settings->type]);
    json_object_update_new(config, json_loads(variant->json, 0, NULL));
    return true;
}

bool image_config_describe(json_t **config, const ModelSettings *settings, Shape input, Error *err)
{
    const TransformersImageFamily *family = model_family(settings)->transformers_image;
    const char *type = model_types[settings->type];
    *config = json_pack("{s:s, s:[s], s:I}", "model_type", type, "architectures",
                        family->architecture, "num_channels", (json_int_t)shape_columns(input));
    if (family->variants)
        return describe_variant(*config, settings, err);
    bool is_square = input.dims[0] == input.dims[1];
    if (family->needs_square_grid && !is_square)
        return refuse(err,
                      "transformers' %s has positions only for a square, and the run's data.size "
                      "is none; export it --for onnx",
                      type);
    describe_settings(*config, settings);
    json_object_set_new(*config, "image_size",
                        is_square ? json_integer(input.dims[0]) : json_integers(input.dims, 2));
    return true;
}
