#include "model/io/pretrained.h"

#include "base/config/text_file.h"
#include "model/io/config.h"
#include "model/io/state_dict.h"
#include "model/io/timm_config.h"

#include <string.h>

enum { IMAGENET_CLASSES = 1000 };

/* `*config` stays NULL if there is none. */
static bool read_config(json_t **config, const char **path, Arena *arena,
                        const ModelSettings *settings, Error *err)
{
    const char *folder = config_folder(arena, settings);
    if (!folder || !file_exists_in(folder, FILE_CONFIG))
        return true;
    *path = arena_format(arena, "%s/" FILE_CONFIG, folder);
    if (text_file_read_object(config, NULL, arena, *path, err))
        return true;
    error_append(err, "mend it, or remove it and state data.normalize");
    return false;
}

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

static bool apply_config(Pretrained *pretrained, Arena *arena, json_t *config, Error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    if (type)
        return refuse(err,
                      "this is a folder of transformers, with the model_type %s, and image models "
                      "load only in timm's or torchvision's form; use such a one, as "
                      "timm/resnet50.a1_in1k is",
                      word_quoted(type).text);
    return timm_config_read(pretrained, arena, config, err);
}

bool pretrained_read(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                     const ModelSettings *settings, Error *err)
{
    *pretrained = (Pretrained){.dropout = -1};
    Signature *signature = &pretrained->signature;
    const char *weights = settings->weights.text;
    if (!signature_parse(signature, arena, stored, err) ||
        !architecture_infer(&pretrained->architecture, stored, settings, err))
        return fail_within(err, "%s", weights_file(arena, weights));
    pretrained->is_own = signature->outputs > 0;

    json_t *config = NULL;
    const char *path = NULL;
    if (!read_config(&config, &path, arena, settings, err))
        return false;
    bool applies = config && is_about_weights(config, pretrained, arena, weights);
    bool read = !applies || apply_config(pretrained, arena, config, err);
    json_decref(config);
    if (!read)
        return fail_within(err, "%s", path);
    if (pretrained->architecture.classes == IMAGENET_CLASSES)
        signature_assume_imagenet(signature);
    return true;
}

bool pretrained_describe(Pretrained *pretrained, Arena *arena, const ModelSettings *settings,
                         Error *err)
{
    Safetensors stored;
    if (!config_check_weights(settings, arena, err) ||
        !state_dict_open(&stored, weights_file(arena, settings->weights.text), err))
        return false;
    bool read = pretrained_read(pretrained, arena, &stored, settings, err);
    safetensors_close(&stored);
    return read;
}

/* A config of transformers that shows no sign of images, or one that cannot be read. */
static bool may_be_language_model(Arena *arena, const ModelSettings *settings)
{
    static const char *const image_keys[] = {"num_channels", "image_size", "vision_config",
                                             "pretrained_cfg"};
    json_t *config = NULL;
    const char *path;
    if (!read_config(&config, &path, arena, settings, &(Error){0}))
        return true;
    bool may_be = json_object_get(config, "model_type") != NULL;
    for (int i = 0; i < COUNT_OF(image_keys); i++)
        may_be = may_be && !json_object_get(config, image_keys[i]);
    json_decref(config);
    return may_be;
}

bool pretrained_supply_type(Item *model, Arena *arena, Error *err)
{
    ModelSettings stated = {0};
    if (!model_names_only_weights(&stated.weights, model, arena) ||
        may_be_language_model(arena, &stated))
        return true;
    const Item *weights = item_find(model, "weights");
    Pretrained pretrained;
    if (!pretrained_describe(&pretrained, arena, &stated, err)) {
        item_locate(err, weights, "model.weights");
        return false;
    }
    if (!pretrained.architecture.timm)
        return item_refuse(err, weights, "model.weights",
                           "their tensors are not those of a %s; if "
                           "they are of a list of layers or a language model, state model.layers "
                           "or model.type",
                           family_list(arena, INPUT_IMAGES, ", ", " or "));
    model_supply_type(model, arena, model_types[pretrained.architecture.model.type],
                      stated.weights.text);
    return true;
}
