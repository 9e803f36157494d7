#include "model/config.h"

#include "base/text_file.h"
#include "model/signature.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These leave trained weights usable, so a recipe may state others than the file's. */
static const char adjustable[] =
    "initializer_range num_hidden_layers hidden_dropout_prob attention_probs_dropout_prob "
    "layer_norm_eps n_layer embd_pdrop resid_pdrop attn_pdrop layer_norm_epsilon";

/* The one value of each of these that the families implement, as JSON. */
static const struct {
    const char *key;
    const char *value;
} fixed[] = {
    {"tie_word_embeddings", "true"},
    {"position_embedding_type", "\"absolute\""},
    {"add_cross_attention", "false"},
    {"scale_attn_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", "false"},
    {"pruned_heads", "{}"},
    {"quantization_config", "null"},
};

const char *config_folder(Arena *arena, const ModelSettings *settings)
{
    const char *path = settings->weights.text;
    bool exists = path && access(path, F_OK) == 0;
    return exists ? dirname(arena_format(arena, "%s", weights_file(arena, path))) : NULL;
}

/* NULL if there is no such file beside the weights. */
static const char *find_beside(Arena *arena, const ModelSettings *settings, const char *name)
{
    const char *folder = config_folder(arena, settings);
    const char *path = folder ? arena_format(arena, "%s/%s", folder, name) : NULL;
    return path && access(path, F_OK) == 0 ? path : NULL;
}

bool config_check_weights(const ModelSettings *settings, Arena *arena, Error *err)
{
    const char *path = settings->weights.text ? weights_file(arena, settings->weights.text) : NULL;
    if (!path || access(path, F_OK) == 0)
        return true;
    error_set(err, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (find_beside(arena, settings, "pytorch_model.bin"))
        error_append(err, "pickles are not read, so load it in its library and save it again, as "
                          "safetensors");
    else
        error_append(err, "Lockstep downloads nothing: name a file, or a folder such as `hf "
                          "download NAME --local-dir FOLDER` makes");
    return false;
}

static bool is_config_key(const ModelSettings *settings, const Field *field)
{
    return field->only && !field->incidental && field_applies(field, model_types[settings->type]);
}

/* A string without its quotes, as a recipe would have it. */
static const char *text_of(Arena *arena, const json_t *value)
{
    if (json_is_string(value))
        return arena_format(arena, "%s", json_string_value(value));
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    const char *text = arena_format(arena, "%s", dumped ? dumped : "null");
    free(dumped);
    return text;
}

static bool check_family(const ModelSettings *settings, const json_t *config, Arena *arena,
                         Error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    if (type && strcmp(type, model_types[settings->type]) != 0)
        return refuse(err,
                      "its model_type is %s, but model.type is %s; Lockstep has roberta and gpt2",
                      word_quoted(type).text, model_types[settings->type]);
    if (settings->type == MODEL_ROBERTA && json_is_true(json_object_get(config, "is_decoder")))
        return refuse(err, "its is_decoder is true, and Lockstep's roberta is an encoder");
    for (int i = 0; i < COUNT_OF(fixed); i++) {
        const json_t *value = json_object_get(config, fixed[i].key);
        json_t *wanted = json_loads(fixed[i].value, JSON_DECODE_ANY, NULL);
        bool agrees = !value || json_is_null(value) || json_equal(value, wanted);
        json_decref(wanted);
        if (!agrees)
            return refuse(err, "its %s is %s, and Lockstep implements only %s", fixed[i].key,
                          word_quoted(text_of(arena, value)).text, fixed[i].value);
    }
    return true;
}

static bool inherit_key(ModelSettings *settings, const Field *field, const json_t *value,
                        Place place, Arena *arena, Error *err)
{
    bool is_stated = settings_given(&settings->origin, field->key);
    if (!value || json_is_null(value) || (is_stated && words_include(adjustable, field->key)))
        return true;
    Item *item = item_scalar(arena, text_of(arena, value));
    item->place = place;
    void *member = (char *)settings + field->offset;
    const void *before = arena_copy(arena, member, field->size);
    if (!field->type->read(member, field, item, field->key, arena, err))
        return false;
    return !is_stated || memcmp(before, member, field->size) == 0 ||
           settings_refuse(err, &settings->origin, field->key,
                           "it is %s in %s, and the weights need that; leave this key out, or set "
                           "it to null",
                           item->text, place.file);
}

bool config_supply_type(Item *model, Arena *arena, Error *err)
{
    const Item *weights = item_find(model, "weights");
    ModelSettings stated = {0};
    if (!model_names_only_weights(&stated.weights, model, arena))
        return true;
    const char *path = find_beside(arena, &stated, FILE_CONFIG);
    json_t *config = NULL;
    bool read = path ? text_file_read_object(&config, NULL, arena, path, err)
                     : config_check_weights(&stated, arena, err);
    const char *name = json_string_value(json_object_get(config, "model_type"));
    if (name && words_include("roberta gpt2", name)) {
        model_supply_type(model, arena, name, path);
    } else if (name) {
        read = refuse(err, "%s: its model_type is %s; Lockstep has roberta and gpt2", path,
                      word_quoted(name).text);
    }
    json_decref(config);
    if (!read)
        item_locate(err, weights, "model.weights");
    return read;
}

bool config_inherit(ModelSettings *settings, Arena *arena, Error *err)
{
    const char *path = find_beside(arena, settings, FILE_CONFIG);
    if (!path)
        return true;
    json_t *config = NULL;
    bool read = text_file_read_object(&config, NULL, arena, path, err) &&
                (check_family(settings, config, arena, err) || fail_within(err, "%s", path));
    if (!read)
        settings_locate(err, &settings->origin, "weights");
    for (int i = 0; read && i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        read = !is_config_key(settings, field) ||
               inherit_key(settings, field, json_object_get(config, field->key),
                           (Place){.file = path}, arena, err);
    }
    json_decref(config);
    return read;
}

static json_t *describe_key(const ModelSettings *settings, const Field *field)
{
    const void *member = (const char *)settings + field->offset;
    if (field->type == &field_choice)
        return json_string(field->choices[*(const Choice *)member]);
    if (field->type == &field_number)
        return json_real(*(const double *)member);
    int64_t value = *(const int64_t *)member;
    return value || field->fallback ? json_integer(value) : json_null();
}

json_t *config_describe(const ModelSettings *settings)
{
    json_t *config =
        json_pack("{s:s, s:[s], s:b}", "model_type", model_types[settings->type], "architectures",
                  settings->type == MODEL_ROBERTA ? "RobertaForMaskedLM" : "GPT2LMHeadModel",
                  "tie_word_embeddings", true);
    for (int i = 0; i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        if (is_config_key(settings, field))
            json_object_set_new(config, field->key, describe_key(settings, field));
    }
    return config;
}
