#include "model/io/config_keys.h"

#include "base/os/extensions.h"

#include <stdlib.h>
#include <string.h>

/* The one value of each of these that the families implement, as JSON. */
static const struct {
    const char *key;
    const char *value;
    const char *families;
} fixed[] = {
    {"tie_word_embeddings", "true", "roberta gpt2"},
    {"position_embedding_type", "\"absolute\"", "roberta gpt2"},
    {"add_cross_attention", "false", "roberta gpt2"},
    {"is_encoder_decoder", "false", "roberta gpt2"},
    {"tie_encoder_decoder", "false", "roberta gpt2"},
    {"torchscript", "false", "roberta gpt2"}, /* it unties the output matrix */
    {"pruned_heads", "{}", "roberta gpt2"},
    {"quantization_config", "null", "roberta gpt2"},
    {"auto_map", "null", "roberta gpt2"},
    {"transformers_weights", "\"model.safetensors\"", "roberta gpt2"},
    {"scale_attn_weights", "true", "gpt2"},
    {"scale_attn_by_inverse_layer_idx", "false", "gpt2"},
    {"n_special", "0", "gpt2"},
    {"is_causal", "true", "gpt2"},
    {"is_causal", "false", "roberta"},
    {"is_decoder", "false", "roberta"},
};

/* GPT2Config also takes its sizes under RoBERTa's names, and those win. */
static const struct {
    const char *key;
    const char *alias;
} aliases[] = {
    {"n_embd", "hidden_size"},
    {"n_positions", "max_position_embeddings"},
    {"n_head", "num_attention_heads"},
    {"n_layer", "num_hidden_layers"},
};

static const char *const harmless[] = {
    /* The ids of special tokens, which come from the tokenizer */
    "bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id cls_token_id mask_token_id "
    "unk_token_id decoder_start_token_id",
    /* Other heads than the language model's */
    "id2label label2id num_labels problem_type finetuning_task classifier_dropout hidden_dropout "
    "summary_type summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout "
    "summary_last_dropout cross_attention_hidden_size",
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
                         "attn_implementation transformers.js_config",
                         key);
}

bool config_key_passes_on(const char *key)
{
    for (int i = 0; i < COUNT_OF(harmless); i++)
        if (words_include(harmless[i], key))
            return true;
    return false;
}

bool config_has_field(const ModelSettings *settings, const Field *field)
{
    return field->only && !field->result_neutral &&
           field_applies(field, model_types[settings->type]);
}

const json_t *config_value(const json_t *config, const char *key)
{
    for (int i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(key, aliases[i].key) == 0 && json_object_get(config, aliases[i].alias))
            return json_object_get(config, aliases[i].alias);
    return json_object_get(config, key);
}

const char *config_value_text(Arena *arena, const json_t *value)
{
    if (json_is_string(value))
        return arena_format(arena, "%s", json_string_value(value));
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    const char *text = arena_format(arena, "%s", dumped ? dumped : "null");
    free(dumped);
    return text;
}

static bool is_setting(const ModelSettings *settings, const char *key)
{
    for (int i = 0; settings->type == MODEL_GPT2 && i < COUNT_OF(aliases); i++)
        if (strcmp(key, aliases[i].alias) == 0)
            return true;
    const Field *field = section_find(&model_section, key);
    return field && config_has_field(settings, field);
}

/* NULL for a key that is not fixed. */
static const char *fixed_value(const ModelSettings *settings, const char *key)
{
    for (int i = 0; i < COUNT_OF(fixed); i++)
        if (strcmp(key, fixed[i].key) == 0 &&
            words_include(fixed[i].families, model_types[settings->type]))
            return fixed[i].value;
    return NULL;
}

static bool check_fixed(const char *key, const json_t *value, const char *implemented, Arena *arena,
                        Error *err)
{
    json_t *wanted = json_loads(implemented, JSON_DECODE_ANY, NULL);
    bool agrees = json_equal(value, wanted);
    json_decref(wanted);
    return agrees || refuse(err, "its %s is %s, and Lockstep implements only %s", key,
                            word_quoted(config_value_text(arena, value)).text, implemented);
}

bool config_check_keys(const ModelSettings *settings, json_t *config, Arena *arena, Error *err)
{
    const char *family = model_types[settings->type];
    const char *type = json_string_value(json_object_get(config, "model_type"));
    if (type && strcmp(type, family) != 0)
        return refuse(err,
                      "its model_type is %s, but model.type is %s; Lockstep has roberta and gpt2",
                      word_quoted(type).text, family);
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        if (json_is_null(value))
            continue;
        const char *implemented = fixed_value(settings, key);
        if (implemented && !check_fixed(key, value, implemented, arena, err))
            return false;
        if (!implemented && !is_setting(settings, key) && !config_key_passes_on(key) &&
            !is_provenance(key))
            return refuse(err,
                          "Lockstep does not know its key %s; remove it if it does not change "
                          "what %s computes",
                          word_quoted(key).text, family);
    }
    return true;
}
