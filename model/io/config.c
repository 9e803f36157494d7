#include "model/io/config.h"

#include "base/config/text_file.h"
#include "model/io/config_keys.h"
#include "model/io/signature.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

/* These leave trained weights usable, so a recipe may state others than the file's. */
static const char adjustable[] =
    "initializer_range num_hidden_layers hidden_dropout_prob attention_probs_dropout_prob "
    "layer_norm_eps n_layer embd_pdrop resid_pdrop attn_pdrop layer_norm_epsilon";

const char *config_folder(Arena *arena, const ModelSettings *settings)
{
    const char *path = settings->weights.text;
    bool exists = path && file_exists(path);
    return exists ? dirname(arena_format(arena, "%s", weights_file(arena, path))) : NULL;
}

/* NULL if there is no such file beside the weights. */
static const char *find_beside(Arena *arena, const ModelSettings *settings, const char *name)
{
    const char *folder = config_folder(arena, settings);
    const char *path = folder ? arena_format(arena, "%s/%s", folder, name) : NULL;
    return path && file_exists(path) ? path : NULL;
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

bool config_read(json_t **config, const char *folder, const char *name, Error *err)
{
    *config = NULL;
    if (!folder || !file_exists_in(folder, name))
        return true;
    Arena arena = {0};
    const char *path = arena_format(&arena, "%s/%s", folder, name);
    bool read = text_file_read_object(config, NULL, &arena, path, err);
    arena_free(&arena);
    return read;
}

static bool inherit_key(ModelSettings *settings, const Field *field, const json_t *config,
                        SourcePosition place, Arena *arena, Error *err)
{
    bool is_stated = settings_given(&settings->origin, field->key);
    const json_t *value = config_value(config, field->key);
    bool is_absent = !value || json_is_null(value);
    /* For a key that the file leaves out, transformers has the same default as a recipe. */
    const char *text = is_absent ? field->default_text : config_value_text(arena, value);
    if (!text || (is_stated && words_include(adjustable, field->key)))
        return true;
    Item *item = item_scalar(arena, text);
    item->place = place;
    void *member = (char *)settings + field->offset;
    const void *before = arena_copy(arena, member, field->size);
    if (!field->type->read(member, field, item, field->key, arena, err))
        return false;
    return !is_stated || memcmp(before, member, field->size) == 0 ||
           settings_refuse(err, &settings->origin, field->key,
                           "it is %s%s in %s, and the weights need that; leave this key out, or "
                           "set it to null",
                           text, is_absent ? " by default" : "", place.file);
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

bool config_inherit(ModelSettings *settings, const char *folder, Arena *arena, Error *err)
{
    json_t *config;
    bool read = config_read(&config, folder, FILE_CONFIG, err);
    const char *path = config ? arena_format(arena, "%s/" FILE_CONFIG, folder) : NULL;
    if (config && !config_check_keys(settings, config, arena, err))
        read = fail_within(err, "%s", path);
    if (!read)
        settings_locate(err, &settings->origin, "weights");
    for (int i = 0; read && config && i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        if (config_has_field(settings, field))
            read = inherit_key(settings, field, config, (SourcePosition){.file = path}, arena, err);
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
    return value || field->default_text ? json_integer(value) : json_null();
}

json_t *config_describe(const ModelSettings *settings, json_t *earlier)
{
    json_t *config =
        json_pack("{s:s, s:[s], s:b}", "model_type", model_types[settings->type], "architectures",
                  settings->type == MODEL_ROBERTA ? "RobertaForMaskedLM" : "GPT2LMHeadModel",
                  "tie_word_embeddings", true);
    for (int i = 0; i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        if (config_has_field(settings, field))
            json_object_set_new(config, field->key, describe_key(settings, field));
    }
    const char *key;
    json_t *value;
    json_object_foreach (earlier, key, value)
        if (config_key_passes_on(key) && !json_object_get(config, key))
            json_object_set(config, key, value);
    return config;
}
