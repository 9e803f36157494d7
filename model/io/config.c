#include "model/io/config.h"

#include "base/config/text_file.h"
#include "base/os/extensions.h"
#include "model/families/family.h"
#include "model/io/weights_meta.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What holds for every family that has no such setting. */
static const FixedKey common_fixed[] = {
    {"tie_word_embeddings", "true"},
    {"position_embedding_type", "\"absolute\""},
    {"add_cross_attention", "false"},
    {"is_encoder_decoder", "false"},
    {"tie_encoder_decoder", "false"},
    {"torchscript", "false"}, /* it unties the output matrix */
    {"pruned_heads", "{}"},
    {"quantization_config", "null"},
    {"auto_map", "null"},
    {"transformers_weights", "\"model.safetensors\""},
    {0},
};

static const char *const harmless[] = {
    /* The ids of special tokens, which come from the tokenizer */
    "bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id cls_token_id mask_token_id "
    "unk_token_id decoder_start_token_id",
    /* Other heads than the language model's */
    "id2label label2id num_labels problem_type finetuning_task classifier_dropout hidden_dropout "
    "summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout "
    "summary_last_dropout cross_attention_hidden_size qa_dropout",
    /* Left by the programs that trained BERT and DistilBERT, and read by none now */
    "directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers "
    "pooler_size_per_head pooler_type tie_weights_",
    /* Likewise for Llama */
    "pretraining_tp is_llama_config unsloth_fixed",
    /* How the same formulas are computed, and what a call returns */
    "n_ctx is_decoder reorder_and_upcast_attn chunk_size_feed_forward gradient_checkpointing "
    "use_cache output_past output_attentions output_hidden_states return_dict use_bfloat16 "
    "tf_legacy_loss xla_device predict_special_tokens",
    /* Generation, in files from before generation_config.json */
    "task_specific_params prefix max_length min_length max_new_tokens do_sample early_stopping "
    "num_beams num_beam_groups diversity_penalty temperature top_k top_p typical_p epsilon_cutoff "
    "eta_cutoff repetition_penalty encoder_repetition_penalty length_penalty no_repeat_ngram_size "
    "encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores "
    "return_dict_in_generate forced_bos_token_id forced_eos_token_id remove_invalid_values "
    "exponential_decay_length_penalty suppress_tokens begin_suppress_tokens",
};

/* These describe the files that were saved, and the program that saved them. */
static bool is_provenance(const char *key)
{
    return glob_matches("@(_*|*_version)", key) ||
           words_include("model_type architectures dtype torch_dtype name_or_path tokenizer_class "
                         "attn_implementation transformers.js_config sentence_transformers "
                         "sbert_ce_default_activation_function",
                         key);
}

/* Whether the key changes nothing here, and still holds once the model is trained further. */
static bool passes_on(const char *key)
{
    for (int i = 0; i < COUNT_OF(harmless); i++)
        if (words_include(harmless[i], key))
            return true;
    return false;
}

const char *config_folder(Arena *arena, const ModelSettings *settings)
{
    const char *path = settings->weights.text;
    bool exists = path && file_exists(path);
    return exists ? dirname(arena_format(arena, "%s", weights_file(arena, path))) : NULL;
}

/* Whoever reads the file next reports any damage. */
static bool check_is_whole(const char *path, Arena *arena, Error *err)
{
    WeightsMeta meta;
    if (!weights_meta_read(&meta, arena, path, &(Error){0}) || !meta.base)
        return true;
    return refuse(err,
                  "%s has only a run's LoRA adapters; merge them into their base with `lockstep "
                  "export`, and name that folder",
                  path);
}

bool config_check_weights(const ModelSettings *settings, Arena *arena, Error *err)
{
    const char *path = settings->weights.text ? weights_file(arena, settings->weights.text) : NULL;
    if (!path)
        return true;
    if (access(path, F_OK) == 0)
        return check_is_whole(path, arena, err);
    error_set(err, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    const char *folder = config_folder(arena, settings);
    if (folder && folder_has(folder, "pytorch_model.bin"))
        error_append(err, "pickles are not read, so load it in its library and save it again, as "
                          "safetensors");
    else
        error_append(err, "name a file, a folder, or a model of Hugging Face as hf://ORG/NAME");
    return false;
}

bool config_read(json_t **config, const char *folder, const char *name, Error *err)
{
    *config = NULL;
    if (!folder || !folder_has(folder, name))
        return true;
    ScratchArena arena = {0};
    const char *path = arena_format(&arena, "%s/%s", folder, name);
    return text_file_read_object(config, NULL, &arena, path, err);
}

/* Whether the field is one of the family's keys of config.json. */
static bool is_config_field(const ModelSettings *settings, const Field *field)
{
    return field && field->only && !field->result_neutral &&
           !words_include("classes layers blocks", field->key) &&
           field_applies(field, model_types[settings->type]);
}

/* Looks `key` up in column `from` of the family's key map, and returns the other column or NULL. */
static const char *map_key(const ModelSettings *settings, const char *key, int from)
{
    const char *const(*pair)[2] = model_family(settings)->transformers->attribute_map;
    for (; pair && **pair; pair++)
        if (strcmp(key, (*pair)[from]) == 0)
            return (*pair)[1 - from];
    return NULL;
}

/* A string without its quotes, as a recipe would have it. */
static const char *value_text(Arena *arena, const json_t *value)
{
    if (json_is_string(value))
        return arena_format(arena, "%s", json_string_value(value));
    return json_format(arena, value, JSON_COMPACT | JSON_REAL_PRECISION(15));
}

bool config_check_key(const char *key, const json_t *value, const FixedKey *fixed, bool is_known,
                      const char *subject, Error *err)
{
    if (json_is_null(value))
        return true;
    const char *implemented = fixed_key_find(fixed, key);
    if (!implemented && !is_known)
        implemented = fixed_key_find(common_fixed, key);
    if (!implemented)
        return is_known || passes_on(key) || is_provenance(key) ||
               refuse(err,
                      "Lockstep does not know its key %s; remove it if it does not change what %s "
                      "computes",
                      word_quoted(key).text, subject);
    ScratchArena arena = {0};
    json_auto_t *wanted = json_loads(implemented, JSON_DECODE_ANY, NULL);
    return json_equal(value, wanted) ||
           refuse(err, "its %s is %s, and Lockstep implements only %s", key,
                  word_quoted(value_text(&arena, value)).text, implemented);
}

/* Refuses a key that asks for other arithmetic than the family's, or that is not known. */
static bool check_keys(const ModelSettings *settings, json_t *config, Arena *arena, Error *err)
{
    const char *family = model_types[settings->type];
    const char *type = json_text_at(config, "model_type");
    if (type && strcmp(type, family) != 0)
        return refuse(err, "its model_type is %s, but model.type is %s; Lockstep has %s",
                      word_quoted(type).text, family,
                      family_list(arena, INPUT_TOKENS, ", ", " and "));
    const TransformersFamily *transformers = model_family(settings)->transformers;
    if (transformers->read_config && !transformers->read_config(config, err))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        bool is_setting =
            map_key(settings, key, 1) || is_config_field(settings, model_field(settings, key));
        if (!config_check_key(key, value, transformers->fixed, is_setting, family, err))
            return false;
    }
    return true;
}

static bool inherit_key(ModelSettings *settings, const Field *field, const json_t *config,
                        SourcePosition place, Arena *arena, Error *err)
{
    bool is_stated = settings_given(&settings->origin, field->key);
    const char *mapped = map_key(settings, field->key, 0);
    const json_t *value =
        json_object_get(config, mapped && json_object_get(config, mapped) ? mapped : field->key);
    const char *adjustable = model_family(settings)->transformers->adjustable_keys;
    bool is_absent = !value || json_is_null(value);
    /* For a key that the file leaves out, transformers has the same default as a recipe. */
    const char *text = is_absent ? field->default_text : value_text(arena, value);
    if (!text || (is_stated && words_include(adjustable, field->key)))
        return true;
    Item *item = item_scalar(arena, text);
    item->place = place;
    if (json_is_object(value) && !document_parse_value(&item, arena, text, place, field->key, err))
        return false;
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

bool config_inherit(ModelSettings *settings, const char *folder, bool classifies, Arena *arena,
                    Error *err)
{
    json_auto_t *config = NULL;
    bool read = config_read(&config, folder, FILE_CONFIG, err);
    const char *path = config ? arena_format(arena, "%s/" FILE_CONFIG, folder) : NULL;
    if (config && !check_keys(settings, config, arena, err))
        read = fail_within(err, "%s", path);
    if (!read)
        settings_locate(err, &settings->origin, "weights");
    for (int i = 0; read && config && i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        bool is_used = classifies || strcmp(field->key, "classifier_dropout") != 0;
        if (is_config_field(settings, field) && is_used)
            read = inherit_key(settings, field, config, (SourcePosition){.file = path}, arena, err);
    }
    return read;
}

/* transformers calls a class that has no name LABEL_n. */
void config_read_class_names(WeightsMeta *meta, Arena *arena, const json_t *config)
{
    const json_t *labels = json_object_get(config, "id2label");
    const char *problem = json_text_at(config, "problem_type");
    if (problem && strcmp(problem, "regression") == 0)
        return;
    int64_t count = (int64_t)json_object_size(labels);
    const char **names = ARENA_NEW(arena, const char *, count);
    bool is_named = false;
    for (int64_t c = 0; c < count; c++) {
        const char *name = json_text_at(labels, short_text("%" PRId64, c).text);
        if (!name)
            return;
        names[c] = arena_format(arena, "%s", name);
        is_named = is_named || strcmp(name, short_text("LABEL_%" PRId64, c).text) != 0;
    }
    meta->class_names = is_named ? names : NULL;
    meta->class_count = is_named ? count : 0;
}

bool config_read_classes(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                         const ModelSettings *settings, Error *err)
{
    *pretrained = (Pretrained){0};
    if (!settings->classes)
        return true;
    if (!weights_meta_parse(&pretrained->meta, arena, stored, err))
        return fail_within(err, "%s", weights_file(arena, settings->weights.text));
    pretrained->is_own = pretrained->meta.outputs > 0;
    json_auto_t *config = NULL;
    if (!config_read(&config, config_folder(arena, settings), FILE_CONFIG, err))
        return false;
    if (!pretrained->is_own)
        config_read_class_names(&pretrained->meta, arena, config);
    return true;
}

/* transformers leaves out the labels where they are its default of two. */
ConfigHead config_head(const json_t *config)
{
    const char *name = json_string_value(json_array_get(json_member(config, "architectures"), 0));
    if (!name || !glob_matches("*For@(Sequence|Image)Classification", name))
        return (ConfigHead){0};
    int64_t outputs = (int64_t)json_object_size(json_member(config, "id2label"));
    if (!outputs)
        outputs = json_member(config, "num_labels") ? json_integer_at(config, "num_labels") : 2;
    const char *problem = json_text_at(config, "problem_type");
    if (problem && strcmp(problem, "multi_label_classification") == 0)
        return (ConfigHead){outputs, "multilabel"};
    bool regresses = outputs == 1 || (problem && strcmp(problem, "regression") == 0);
    return (ConfigHead){outputs, regresses ? "regression" : "classification"};
}

json_t *config_describe_key(const ModelSettings *settings, const Field *field)
{
    const void *member = (const char *)settings + field->offset;
    if (field->type == &field_choice)
        return json_string(field->choices[*(const Choice *)member]);
    if (field->type == &field_boolean)
        return json_boolean(*(const bool *)member);
    if (field->type == &field_number)
        return json_real(*(const double *)member);
    if (field->section) /* for TransformersFamily.write_config */
        return NULL;
    const OptionalNumber *optional = member;
    if (field->type == &field_optional_number)
        return optional->is_given ? json_real(optional->value) : NULL;
    int64_t value = *(const int64_t *)member;
    return value || field->default_text ? json_integer(value) : json_null();
}

json_t *config_describe(const ModelSettings *settings, json_t *earlier)
{
    const TransformersFamily *family = model_family(settings)->transformers;
    json_t *config =
        json_pack("{s:s, s:[s], s:b}", "model_type", model_types[settings->type], "architectures",
                  settings->classes ? family->classifier_architecture : family->architecture,
                  "tie_word_embeddings", true);
    for (int i = 0; i < model_section.field_count; i++) {
        const Field *field = &model_section.fields[i];
        if (is_config_field(settings, field))
            json_object_set_new(config, field->key, config_describe_key(settings, field));
    }
    if (family->write_config)
        family->write_config(config, settings->own);
    const char *key;
    json_t *value;
    json_object_foreach (earlier, key, value)
        if (passes_on(key) && !json_object_get(config, key))
            json_object_set(config, key, value);
    return config;
}

void config_describe_classes(json_t *config, const WeightsMeta *meta, const char *problem_type)
{
    ScratchArena arena = {0};
    json_t *names = json_object(), *ids = json_object();
    for (int64_t c = 0; c < meta->outputs; c++) {
        const char *name = class_name(&arena, meta, c);
        json_object_set_new(names, short_text("%" PRId64, c).text, json_string(name));
        json_object_set_new(ids, name, json_integer(c));
    }
    json_object_update_new(config, json_pack("{s:o, s:o, s:s}", "id2label", names, "label2id", ids,
                                             "problem_type", problem_type));
    /* These would tell of an earlier head. */
    json_object_del(config, "num_labels");
    json_object_del(config, "finetuning_task");
}
