/* The config.json of transformers: what all its models share, and the keys of a language model. */
#pragma once

#include "model/io/pretrained.h"

#define FILE_CONFIG "config.json"
#define FILE_GENERATION_CONFIG "generation_config.json"

/* Refuses a model.weights that is not there, or is in a form that is not read. */
bool config_check_weights(const ModelSettings *settings, Arena *arena, Error *err);

/* The folder that model.weights is, or is in; NULL without weights, or if they are gone. */
const char *config_folder(Arena *arena, const ModelSettings *settings);

/* The caller owns the object, which is NULL if `folder` is, or has no file of that name. */
bool config_read(json_t **config, const char *folder, const char *name, Error *err);

/* Takes the settings that the recipe does not state from the file in `folder`, which may be NULL or
 * have none. Refuses a file that describes another model than the settings can. Only a model that
 * `classifies` takes the keys of that head. */
bool config_inherit(ModelSettings *settings, const char *folder, bool classifies, Arena *arena,
                    Error *err);

/* Refuses a key that is `fixed` at another value, or that neither the caller knows nor every config
 * may have. `subject` is what the file describes. */
bool config_check_key(const char *key, const json_t *value, const FixedKey *fixed, bool is_known,
                      const char *subject, Error *err);

/* From id2label, if that names them. */
void config_read_class_names(WeightsMeta *meta, Arena *arena, const json_t *config);

/* A Family.read_pretrained: the names of a classifier's classes. */
bool config_read_classes(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                         const ModelSettings *settings, Error *err);

/* What a config says of its head, if that is a classifier of texts or images; else zeros. */
typedef struct ConfigHead {
    int64_t outputs;
    const char *task; /* as a recipe names it */
} ConfigHead;

ConfigHead config_head(const json_t *config);

/* A setting's value, or NULL for a key that is left out. The caller owns it. */
json_t *config_describe_key(const ModelSettings *settings, const Field *field);
/* With what still holds of the `earlier` config, which may be NULL. The caller owns it. */
json_t *config_describe(const ModelSettings *settings, json_t *earlier);
/* Adds a classifier's id2label, label2id and problem_type. */
void config_describe_classes(json_t *config, const WeightsMeta *meta, const char *problem_type);
