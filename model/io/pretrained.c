#include "model/io/pretrained.h"

#include "base/columns.h"
#include "model/io/config.h"
#include "model/io/fetch.h"
#include "model/io/image_config.h"
#include "model/io/preprocessor.h"
#include "model/io/state_dict.h"
#include "model/io/timm_config.h"

#include <stdio.h>
#include <string.h>

enum { IMAGENET_CLASSES = 1000 };

/* A file that is named by itself may lie among others that have nothing to do with it. */
static bool is_about_weights(const json_t *config, const Pretrained *pretrained, Arena *arena,
                             const char *weights)
{
    const char *file = weights_file(arena, weights);
    if (strcmp(file, weights) != 0)
        return true;
    if (pretrained->is_own && strcmp(strrchr(file, '/'), "/" FILE_WEIGHTS) != 0)
        return false;
    return json_object_get(config, "architecture") || json_object_get(config, "pretrained_cfg") ||
           json_object_get(config, "model_type");
}

/* Of a module's weight, under either of its names; 0 if the file has neither. */
static int64_t weight_extent(const Safetensors *stored, Scope module, int axis)
{
    ShortText name = short_text("%s.weight", module.name);
    int64_t extent = safetensors_extent(stored, name.text, axis);
    snprintf(name.text, sizeof name.text, "%s.weight", module.mapped_name);
    return extent ? extent : safetensors_extent(stored, name.text, axis);
}

/* For a model that is known by other means than its tensors. */
static void measure_ends(Architecture *found, Arena *arena, const Safetensors *stored)
{
    Scope first_conv = model_rename(arena, &found->model, found->timm->first_conv);
    found->channels = weight_extent(stored, first_conv, 1);
    found->classes =
        weight_extent(stored, model_rename(arena, &found->model, found->timm->head), 0);
}

static bool read_transformers_folder(Pretrained *pretrained, Arena *arena,
                                     const Safetensors *stored, json_t *config, const char *folder,
                                     Error *err)
{
    /* An export's metadata says all that these files do, and what they cannot. */
    WeightsMeta *meta = &pretrained->meta;
    if (meta->model && model_has_transformers_names(&pretrained->architecture.model))
        return true;
    Architecture *found = &pretrained->architecture;
    if (!image_config_read(pretrained, arena, config, err))
        return fail_within(err, "%s/" FILE_CONFIG, folder);
    measure_ends(found, arena, stored);
    if ((int64_t)json_object_size(json_object_get(config, "id2label")) == found->classes)
        config_read_class_names(meta, arena, config);

    json_auto_t *preprocessor = NULL;
    if (!config_read(&preprocessor, folder, FILE_PREPROCESSOR, err))
        return fail_remedy(err, "mend it, or remove it and state data.normalize");
    const char *usual = model_family(&found->model)->transformers_image->processor;
    return !preprocessor || preprocessor_read(meta, arena, preprocessor, usual, err) ||
           fail_within(err, "%s/" FILE_PREPROCESSOR, folder);
}

/* Where several settings give the same tensors, the `stated` ones are preferred. */
static bool architecture_infer(Architecture *found, const Safetensors *stored,
                               const ModelSettings *stated, Error *err)
{
    *found = (Architecture){0};
    for (Choice type = 0; families[type]; type++) {
        const TimmFamily *timm = families[type]->timm;
        if (!timm || !timm->recognize)
            continue;
        if (!found->channels)
            found->channels = weight_extent(stored, timm->first_conv, 1);
        if (!found->classes)
            found->classes = weight_extent(stored, timm->head, 0);

        ModelSettings model = {.origin = stated->origin, .type = type};
        if (families[type]->fields == model_family(stated)->fields)
            memcpy(model.own, stated->own, sizeof model.own);
        bool matches = false;
        if (!found->timm && !timm->recognize(&matches, &model, stored, err))
            /* A list of layers may have a family's names in a size that the family lacks. */
            return settings_given(&stated->origin, "layers");
        if (matches) {
            found->timm = timm;
            found->model = model;
        }
    }
    return true;
}

static bool find_architecture(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                              const ModelSettings *stated, Error *err)
{
    Architecture *found = &pretrained->architecture;
    if (!pretrained->meta.model)
        return architecture_infer(found, stored, stated, err);
    if (!image_settings_parse(found, arena, pretrained->meta.model, err))
        return false;
    measure_ends(found, arena, stored);
    return true;
}

const char *architecture_text(Arena *arena, const Architecture *architecture)
{
    if (!architecture->timm)
        return "no model that Lockstep has";
    const ModelSettings *model = &architecture->model;
    return arena_format(arena, "%s%s%s", architecture->timm->describe(arena, model),
                        model->norm == NORM_GROUP ? " with GroupNorm" : "",
                        model_has_transformers_names(model) ? ", in transformers' names" : "");
}

/* Only of Lockstep's own files: in another's, a norm without statistics could be any norm. */
static bool has_group_norm(const Architecture *found, const Safetensors *stored)
{
    if (!found->timm || !model_family(&found->model)->has_batch_norm)
        return false;
    json_t *tensors = stored->tensors;
    for (void *at = json_object_iter(tensors); at; at = json_object_iter_next(tensors, at))
        if (strstr(json_object_iter_key(at), ".running_mean"))
            return false;
    return true;
}

bool pretrained_read(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                     const ModelSettings *settings, Error *err)
{
    *pretrained = (Pretrained){.dropout = -1};
    WeightsMeta *meta = &pretrained->meta;
    const char *weights = settings->weights.text;
    if (!weights_meta_parse(meta, arena, stored, err) ||
        !find_architecture(pretrained, arena, stored, settings, err))
        return fail_within(err, "%s", weights_file(arena, weights));
    pretrained->is_own = meta->outputs > 0;
    if (pretrained->is_own && has_group_norm(&pretrained->architecture, stored))
        pretrained->architecture.model.norm = NORM_GROUP;

    json_auto_t *config = NULL;
    const char *folder = config_folder(arena, settings);
    if (!config_read(&config, folder, FILE_CONFIG, err))
        return fail_remedy(err, "mend it, or remove it and state data.normalize");
    bool applies = config && is_about_weights(config, pretrained, arena, weights);
    bool is_of_transformers = applies && json_text_at(config, "model_type");
    if (is_of_transformers &&
        !read_transformers_folder(pretrained, arena, stored, config, folder, err))
        return false;
    if (applies && !is_of_transformers && !timm_config_read(pretrained, arena, config, err))
        return fail_within(err, "%s/" FILE_CONFIG, folder);
    if (pretrained->architecture.classes == IMAGENET_CLASSES)
        weights_meta_assume_imagenet(meta);
    return true;
}

bool pretrained_describe(Pretrained *pretrained, Arena *arena, const ModelSettings *settings,
                         Error *err)
{
    ScopedSafetensors stored = {0};
    if (!config_check_weights(settings, arena, err) ||
        !state_dict_open(&stored, weights_file(arena, settings->weights.text), err))
        return false;
    return pretrained_read(pretrained, arena, &stored, settings, err);
}

bool pretrained_read_head(WeightsMeta *meta, Arena *arena, const ModelSettings *settings,
                          Error *err)
{
    ScopedSafetensors stored = {0};
    if (!config_check_weights(settings, arena, err) ||
        !state_dict_open(&stored, weights_file(arena, settings->weights.text), err))
        return false;
    ModelSettings classifier = *settings;
    classifier.classes = 1; /* with none, a language family has another head */
    Pretrained pretrained;
    if (!model_family(settings)->read_pretrained(&pretrained, arena, &stored, &classifier, err))
        return false;
    *meta = pretrained.meta;
    if (!meta->outputs)
        meta->outputs = larger(pretrained.architecture.classes, meta->class_count);
    /* A language family has several heads, and its config says which this is. */
    const char *folder =
        model_family(settings)->transformers ? config_folder(arena, settings) : NULL;
    json_auto_t *config = NULL;
    if (!config_read(&config, folder, FILE_CONFIG, err))
        return false;
    if (config)
        meta->outputs = config_head(config).outputs;
    WeightsMeta own;
    if (!weights_meta_parse(&own, arena, &stored, err))
        return false;
    meta->target_scales = own.target_scales;
    if (!meta->outputs)
        *meta = (WeightsMeta){.input = meta->input};
    return (meta->outputs >= meta->class_count && meta->outputs <= MAX_COLUMNS) ||
           refuse(err,
                  "their number of outputs is out of range; mend their metadata or " FILE_CONFIG);
}

/* A config of transformers that shows no sign of images. */
static bool is_language_config(const json_t *config)
{
    static const char *const image_keys[] = {"num_channels", "image_size", "vision_config",
                                             "pretrained_cfg"};
    for (int i = 0; i < COUNT_OF(image_keys); i++)
        if (json_object_get(config, image_keys[i]))
            return false;
    return json_object_get(config, "model_type") &&
           !image_config_has_type(json_text_at(config, "model_type"));
}

/* Finds the type of the weights, which may be NULL, and the file that tells it. */
static bool find_type(const char **type, const char **file, const ModelSettings *stated,
                      Arena *arena, Error *err)
{
    json_auto_t *config = NULL;
    const char *folder = config_folder(arena, stated);
    if (!config_read(&config, folder, FILE_CONFIG, err))
        return false;
    bool is_language = is_language_config(config);
    const char *name = json_text_at(config, "model_type");
    *type = name ? arena_format(arena, "%s", name) : NULL;
    if (is_language) {
        *file = arena_format(arena, "%s/" FILE_CONFIG, folder);
        return !*type || words_include(family_list(arena, INPUT_TOKENS, " ", " "), *type) ||
               refuse(err, "%s: its model_type is %s; Lockstep has %s", *file,
                      word_quoted(*type).text, family_list(arena, INPUT_TOKENS, ", ", " and "));
    }
    Pretrained pretrained;
    if (!pretrained_describe(&pretrained, arena, stated, err))
        return false;
    *type = model_types[pretrained.architecture.model.type];
    *file = stated->weights.text;
    return pretrained.architecture.timm ||
           refuse(err,
                  "their tensors are not those of a %s; if they are of a list of layers or a "
                  "language model, state model.layers or model.type",
                  family_list(arena, INPUT_IMAGES, ", ", " or "));
}

bool pretrained_supply_type(Item *model, Arena *arena, Error *err)
{
    const Item *weights = item_find(model, "weights");
    if (!item_given(weights) || item_given(item_find(model, "type")) ||
        item_given(item_find(model, "layers")))
        return true;
    ModelSettings stated = {0};
    const Field *field = section_find(&model_section, "weights");
    if (!field->type->read(&stated.weights, field, weights, "model.weights", arena, err))
        return false;
    const char *type, *file;
    if (!weights_fetch_description(&stated.weights, arena, err) ||
        !find_type(&type, &file, &stated, arena, err))
        return item_fail(err, weights, "model.weights");
    if (type) {
        /* In the lowest layer, so that a key of another family is an error and no leftover. */
        Item *item = item_scalar(arena, type);
        item->place = (SourcePosition){.file = file};
        item_put(arena, model, "type", item);
    }
    return true;
}
