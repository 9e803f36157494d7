#include "model/io/timm_keys.h"

#include <stdlib.h>
#include <string.h>

/* The keys of one object. timm_config.c reads those that are used; the harmless ones are notes for
 * people, follow from the tensors, or act only on new weights or in training. */
typedef struct KnownKeys {
    const char *used;
    const char *harmless;
} KnownKeys;

static const KnownKeys top_keys = {
    "architecture model_args pretrained_cfg num_classes label_names labels",
    "num_features label_descriptions"};

/* The test_ keys suggest a larger size for scoring, which timm too uses only on request. */
static const KnownKeys pretrained_cfg_keys = {
    "input_size interpolation crop_pct crop_mode mean std num_classes label_names",
    "url file hf_hub_id hf_hub_filename source architecture tag custom_load test_input_size "
    "test_crop_pct min_input_size fixed_input_size pool_size test_pool_size first_conv classifier "
    "label_descriptions license description origin_url paper_name paper_ids notes"};

static const KnownKeys model_args_keys = {
    "num_classes in_chans drop_rate drop_path_rate drop_block_rate",
    "zero_init_last bn_momentum pretrained scriptable exportable no_jit device dtype"};

/* What holds for every image family. */
static const FixedKey common_fixed[] = {
    {"global_pool", "[\"avg\", \"fast\", \"fastavg\"]"},
    {"label_offset", "[0]"},
    {"features_only", "[false]"},
    {"output_stride", "[32]"},
    {"norm_layer", "[\"batchnorm2d\", \"batchnorm\"]"},
    {"aa_layer", "[null]"},
    {NULL},
};

bool timm_refuse_value(const char *key, const json_t *value, const char *complaint, Error *err)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    error_set(err, ERROR_INPUT, "its %s is %.80s, and %s", key, text ? text : "null", complaint);
    free(text);
    return false;
}

static bool check_fixed(const char *name, const json_t *value, const char *values, Arena *arena,
                        Error *err)
{
    json_t *implemented = json_loads(values, 0, NULL);
    bool agrees = false;
    for (size_t i = 0; i < json_array_size(implemented); i++)
        agrees = agrees || json_equal(value, json_array_get(implemented, i));
    json_decref(implemented);
    if (agrees)
        return true;
    const char *complaint = arena_format(
        arena, "Lockstep implements only %.*s, so these weights would compute something else",
        (int)strlen(values) - 2, values + 1);
    return timm_refuse_value(name, value, complaint, err);
}

typedef struct KeyChecker {
    const Architecture *architecture;
    Arena *arena;
    const char *path;       /* of the object */
    const KnownKeys *known; /* in it */
    const KnownKeys *also;  /* may be NULL */
} KeyChecker;

static bool is_known(const KnownKeys *known, const char *key)
{
    return known && (words_include(known->used, key) || words_include(known->harmless, key));
}

static bool check_key(const KeyChecker *checker, const char *key, const json_t *value, Error *err)
{
    if (json_is_null(value) || is_known(checker->known, key) || is_known(checker->also, key))
        return true;
    /* A backbone that was saved without head or pooling gets both anew. */
    bool is_empty = json_is_string(value) && !json_string_length(value);
    if (strcmp(key, "global_pool") == 0 && is_empty && !checker->architecture->classes)
        return true;
    const char *name = key_path(checker->arena, checker->path, key);
    const TimmFamily *timm = checker->architecture->timm;
    const char *values = fixed_key_find(timm ? timm->fixed : NULL, key);
    if (!values)
        values = fixed_key_find(common_fixed, key);
    if (values)
        return check_fixed(name, value, values, checker->arena, err);
    return refuse(err,
                  "Lockstep does not know its key %s, which may change what the weights compute; "
                  "if it does not, remove it from the file",
                  word_quoted(name).text);
}

static bool check_object(KeyChecker checker, json_t *object, Error *err)
{
    if (object && !json_is_null(object) && !json_is_object(object))
        return timm_refuse_value(checker.path, object, "must be an object", err);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!check_key(&checker, json_object_iter_key(at), json_object_iter_value(at), err))
            return false;
    return true;
}

bool timm_check_keys(json_t *config, const Architecture *architecture, Arena *arena, Error *err)
{
    json_t *nested = json_object_get(config, "pretrained_cfg");
    /* Before version 0.8, timm wrote the keys of pretrained_cfg at the top. */
    KeyChecker top = {architecture, arena, "", &top_keys, nested ? NULL : &pretrained_cfg_keys};
    KeyChecker cfg = {architecture, arena, "pretrained_cfg", &pretrained_cfg_keys, NULL};
    KeyChecker args = {architecture, arena, "model_args", &model_args_keys, NULL};
    return check_object(top, config, err) && check_object(cfg, nested, err) &&
           check_object(args, json_object_get(config, "model_args"), err);
}
