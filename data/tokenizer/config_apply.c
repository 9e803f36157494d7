/* What AutoTokenizer makes of a tokenizer.json under the settings beside it. */
#include "base/config/numeral.h"
#include "base/words.h"
#include "data/tokenizer/compose.h"
#include "data/tokenizer/config.h"
#include "data/tokenizer/parts.h"

#include <string.h>

/* In the order in which transformers numbers those that the vocabulary lacks. */
static const struct {
    const char *key;
    const char *defaults[CLASS_COUNT];
} roles[] = {
    {"bos_token", {[CLASS_GPT2] = "<|endoftext|>", [CLASS_ROBERTA] = "<s>", [CLASS_LLAMA] = "<s>"}},
    {"eos_token",
     {[CLASS_GPT2] = "<|endoftext|>",
      [CLASS_ROBERTA] = "</s>",
      [CLASS_QWEN2] = "<|endoftext|>",
      [CLASS_LLAMA] = "</s>"}},
    {"unk_token",
     {[CLASS_GPT2] = "<|endoftext|>",
      [CLASS_ROBERTA] = "<unk>",
      [CLASS_BERT] = "[UNK]",
      [CLASS_QWEN2] = "<|endoftext|>",
      [CLASS_LLAMA] = "<unk>"}},
    {"sep_token", {[CLASS_ROBERTA] = "</s>", [CLASS_BERT] = "[SEP]"}},
    {"pad_token",
     {[CLASS_ROBERTA] = "<pad>", [CLASS_BERT] = "[PAD]", [CLASS_QWEN2] = "<|endoftext|>"}},
    {"cls_token", {[CLASS_ROBERTA] = "<s>", [CLASS_BERT] = "[CLS]"}},
    {"mask_token", {[CLASS_ROBERTA] = "<mask>", [CLASS_BERT] = "[MASK]"}},
};

typedef struct Amendment {
    json_t *document;
    const TokenizerConfig *config;
    json_t *vocab;
    json_t *added; /* from content to settings */
} Amendment;

/* A token is its content, or an object of settings. */
static json_t *content_of(json_t *token)
{
    return json_is_object(token) ? json_object_get(token, "content") : token;
}

/* The token's settings replace earlier ones, except that a special token stays special. Returns the
 * merged settings, or NULL on failure. */
static json_t *add_token(json_t *added, json_t *token, bool special, Error *err)
{
    const char *name = json_string_value(content_of(token));
    if (!name) {
        error_set(err, ERROR_INPUT, "a token is neither a string nor an object with a content");
        return NULL;
    }
    special = special || json_is_true(json_object_get(token, "special"));
    if (!json_object_get(added, name))
        json_object_set_new(added, name, compose_added(name, special));
    json_t *settings = json_object_get(added, name);
    special = special || json_is_true(json_object_get(settings, "special"));
    json_object_update_existing(settings, token);
    json_object_set_new(settings, "special", json_boolean(special));
    return settings;
}

/* The value is a token, or a list or a map of them. Returns it with each token as its content
 * alone, or NULL on failure. */
static json_t *add_special(json_t *added, json_t *value, Error *err)
{
    if (json_is_null(value) || (json_is_string(value) && !json_string_length(value)))
        return json_null();
    bool is_group = json_is_array(value) || (json_is_object(value) && !content_of(value));
    if (!is_group)
        return add_token(added, value, true, err) ? content_of(value) : NULL;
    json_t *token;
    size_t i;
    const char *key;
    json_array_foreach (value, i, token)
        if (json_array_set(value, i, add_special(added, token, err)) != 0)
            return NULL;
    json_object_foreach (value, key, token)
        if (json_object_iter_set(value, json_object_key_to_iter(key),
                                 add_special(added, token, err)) != 0)
            return NULL;
    return value;
}

static bool add_named(const Amendment *amendment, const char *key, Error *err)
{
    json_t *settings = amendment->config->settings, *value = json_object_get(settings, key);
    if (!value)
        return true;
    json_t *plain = add_special(amendment->added, value, err);
    if (!plain)
        return fail_within(err, "%s", key);
    json_object_set(settings, key, plain);
    return true;
}

static bool add_all_named(const Amendment *amendment, Error *err)
{
    for (int i = 0; i < COUNT_OF(roles); i++)
        if (!add_named(amendment, roles[i].key, err))
            return false;
    const char *key;
    json_t *value;
    json_object_foreach (amendment->config->settings, key, value)
        if (tokenizer_config_names_tokens(key) && !add_named(amendment, key, err))
            return false;
    return true;
}

static void add_numbered(const Amendment *amendment)
{
    const char *name;
    json_t *id;
    json_object_foreach (amendment->config->added_ids, name, id) {
        if (!json_object_get(amendment->added, name))
            json_object_set_new(amendment->added, name, compose_added(name, false));
        json_object_set(json_object_get(amendment->added, name), "id", id);
    }
}

static bool add_listed(const Amendment *amendment, Error *err)
{
    size_t i;
    json_t *token;
    json_array_foreach (json_object_get(amendment->document, "added_tokens"), i, token)
        if (!add_token(amendment->added, token, false, err))
            return fail_within(err, "added token %zu", i + 1);
    return true;
}

static bool add_decoder(const Amendment *amendment, Error *err)
{
    const char *key;
    json_t *token, *decoder = json_object_get(amendment->config->settings, "added_tokens_decoder");
    json_object_foreach (decoder, key, token) {
        Numeral id;
        if (!numeral_parse(&id, key) || !id.exact)
            return refuse(err, "added_tokens_decoder: %s is not an id", word_quoted(key).text);
        json_t *settings = add_token(amendment->added, token, false, err);
        if (!settings)
            return fail_within(err, "added_tokens_decoder");
        json_object_set_new(settings, "id", json_integer(id.integer));
    }
    return true;
}

/* The first added token of the document that has this value under the key, or NULL. */
static json_t *find_listed(const Amendment *amendment, const char *key, const json_t *value)
{
    size_t i;
    json_t *token;
    json_array_foreach (json_object_get(amendment->document, "added_tokens"), i, token)
        if (json_equal(json_object_get(token, key), value))
            return token;
    return NULL;
}

/* Takes `content` over. A default that the tokenizer lacks would be a token that the model has
 * never seen, so it is not added. */
static void name_by_default(const Amendment *amendment, const char *key, json_t *content)
{
    json_t *settings = amendment->config->settings;
    const char *name = json_string_value(content);
    bool exists = name && (json_object_get(amendment->vocab, name) ||
                           find_listed(amendment, "content", content));
    if (exists && !json_object_get(settings, key))
        json_object_set(settings, key, content);
    json_decref(content);
}

static void name_defaults(const Amendment *amendment)
{
    const TokenizerConfig *config = amendment->config;
    for (int i = 0; i < COUNT_OF(roles); i++)
        name_by_default(amendment, roles[i].key, json_string(roles[i].defaults[config->class]));
    if (config->class == CLASS_GENERIC)
        return;
    /* Where nothing else says which token ends a text, the model's config may. */
    json_t *end =
        find_listed(amendment, "id", json_object_get(config->model_config, "eos_token_id"));
    name_by_default(amendment, "eos_token", json_incref(content_of(end)));
}

/* Later sources have the last word on a token's settings. */
static bool amend_added(const Amendment *amendment, bool is_composed, Error *err)
{
    name_defaults(amendment);
    /* Qwen2Tokenizer takes <s> and the like for ordinary tokens. */
    if (is_composed && amendment->config->class != CLASS_QWEN2 && !add_listed(amendment, err))
        return false;
    add_numbered(amendment);
    if (!add_all_named(amendment, err))
        return false;
    if (!is_composed && !add_listed(amendment, err))
        return false;
    if (!add_decoder(amendment, err))
        return false;
    if (json_object_size(amendment->added))
        json_object_set_new(amendment->document, "added_tokens",
                            compose_added_list(amendment->vocab, amendment->added));
    return true;
}

/* `usual` is what the flag is where the stage does not state it. */
static void set_flag(json_t *document, const char *stage, const char *key, bool usual, bool flag)
{
    const json_t *stated = json_object_get(json_object_get(document, stage), key);
    if ((json_is_boolean(stated) ? json_is_true(stated) : usual) == flag)
        return;
    json_t *copy = json_copy(json_object_get(document, stage));
    json_object_set_new(copy, key, json_boolean(flag));
    json_object_set_new(document, stage, copy);
}

static void rebuild_qwen2(json_t *document, const json_t *settings)
{
    bool prefixes = json_is_true(json_object_get(settings, "add_prefix_space"));
    json_object_set_new(document, "normalizer", json_pack("{s:s}", "type", "NFC"));
    json_object_set_new(document, "pre_tokenizer", compose_split(PATTERN_QWEN2, prefixes));
}

static void rebuild_llama(json_t *document, const json_t *settings)
{
    bool prefixes = !json_is_false(json_object_get(settings, "add_prefix_space"));
    const char *scheme = json_is_true(json_object_get(settings, "legacy")) ? "always" : "first";
    json_object_set_new(document, "normalizer", json_null());
    json_object_set_new(document, "pre_tokenizer",
                        json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement",
                                  METASPACE, "prepend_scheme", prefixes ? scheme : "never", "split",
                                  false));
    json_object_set_new(document, "decoder", compose_fallback_decoder(prefixes));
}

/* GPT2Tokenizer and RobertaTokenizer keep only ByteLevel, so SmolLM2 loses its Digits. */
static void rebuild_gpt2(json_t *document, const json_t *settings)
{
    if (stage_is(json_member(document, "normalizer"), "NFC"))
        json_object_set_new(document, "normalizer", json_null());
    if (stage_is(json_member(document, "pre_tokenizer"), "Sequence"))
        json_object_set_new(document, "pre_tokenizer", compose_byte_level(false));
    set_flag(document, "pre_tokenizer", "add_prefix_space", true,
             json_is_true(json_object_get(settings, "add_prefix_space")));
    set_flag(document, "pre_tokenizer", "use_regex", true, true);
}

static void amend_splitting(const Amendment *amendment, bool is_composed)
{
    TokenizerClass class = amendment->config->class;
    json_t *document = amendment->document;
    const json_t *settings = amendment->config->settings;
    const json_t *prefix = json_object_get(settings, "add_prefix_space");
    if (class == CLASS_QWEN2) {
        rebuild_qwen2(document, settings);
    } else if (class == CLASS_LLAMA) {
        rebuild_llama(document, settings);
    } else if (is_composed || class == CLASS_GPT2 || class == CLASS_ROBERTA) {
        rebuild_gpt2(document, settings);
    } else {
        if (prefix && class == CLASS_UNSTATED &&
            stage_is(json_member(document, "pre_tokenizer"), "ByteLevel"))
            set_flag(document, "pre_tokenizer", "add_prefix_space", true, json_is_true(prefix));
        return;
    }
    set_flag(document, "model", "ignore_merges", false, false);
}

/* The added token that the settings name under the key, or NULL. */
static const json_t *named_token(const Amendment *amendment, const char *key)
{
    const char *name = json_text_at(amendment->config->settings, key);
    return name ? json_object_get(amendment->added, name) : NULL;
}

static void amend_template(const Amendment *amendment, bool is_composed)
{
    const json_t *settings = amendment->config->settings;
    const json_t *cls = named_token(amendment, "cls_token");
    const json_t *sep = named_token(amendment, "sep_token");
    bool adds_bos = json_is_true(json_object_get(settings, "add_bos_token"));
    bool adds_eos = json_is_true(json_object_get(settings, "add_eos_token"));
    json_t *processor = NULL;
    TokenizerClass class = amendment->config->class;
    if (class == CLASS_ROBERTA && cls && sep)
        processor = compose_roberta_processor(
            cls, sep, !json_is_false(json_object_get(settings, "trim_offsets")),
            json_is_true(json_object_get(settings, "add_prefix_space")));
    else if (is_composed && (adds_bos || adds_eos || class == CLASS_GPT2 || class == CLASS_QWEN2))
        processor = compose_template(adds_bos ? named_token(amendment, "bos_token") : NULL,
                                     adds_eos ? named_token(amendment, "eos_token") : NULL);
    if (processor)
        json_object_set_new(amendment->document, "post_processor", processor);
}

/* The flag of this key, or else `usual`. Both are borrowed. */
static json_t *flag_or(const json_t *settings, const char *key, json_t *usual)
{
    json_t *flag = json_member(settings, key);
    return flag ? flag : usual;
}

/* BertTokenizer keeps only the file's vocabulary and added tokens. */
static void rebuild_bert(const Amendment *amendment)
{
    enum { LONGEST_WORD = 100 };
    json_t *document = amendment->document;
    const json_t *settings = amendment->config->settings;
    const char *unknown = json_text_at(settings, "unk_token");
    json_t *normalizer =
        json_pack("{s:s, s:b, s:O, s:O, s:O}", "type", "BertNormalizer", "clean_text", true,
                  "handle_chinese_chars", flag_or(settings, "tokenize_chinese_chars", json_true()),
                  "strip_accents", flag_or(settings, "strip_accents", json_null()), "lowercase",
                  flag_or(settings, "do_lower_case", json_true()));
    json_object_set_new(document, "normalizer", normalizer);
    json_object_set_new(document, "pre_tokenizer", json_pack("{s:s}", "type", "BertPreTokenizer"));
    json_object_set_new(
        document, "decoder",
        json_pack("{s:s, s:s, s:b}", "type", "WordPiece", "prefix", "##", "cleanup", true));
    json_t *model = json_copy(json_object_get(document, "model"));
    json_object_update_new(model,
                           json_pack("{s:s, s:s, s:i}", "unk_token", unknown ? unknown : "[UNK]",
                                     "continuing_subword_prefix", "##", "max_input_chars_per_word",
                                     LONGEST_WORD));
    json_object_set_new(document, "model", model);
    const json_t *cls = named_token(amendment, "cls_token");
    const json_t *sep = named_token(amendment, "sep_token");
    if (cls && sep)
        json_object_set_new(document, "post_processor", compose_bert_template(cls, sep));
}

bool tokenizer_config_apply(json_t *document, TokenizerConfig *config, bool is_composed, Error *err)
{
    bool is_word_piece = document_is_word_piece(document);
    const char *name = json_text_at(config->settings, "tokenizer_class");
    if (name && config->class != CLASS_GENERIC && is_word_piece != (config->class == CLASS_BERT))
        return refuse(err,
                      "its tokenizer_class is %s, which has no such model; set that key to "
                      "PreTrainedTokenizerFast",
                      word_quoted(name).text);
    if (is_word_piece && is_composed)
        config->class = CLASS_BERT;
    const json_t *model = json_object_get(document, "model");
    /* Some byte-level tokenizers name this class by mistake, and AutoTokenizer lets them. */
    if (config->class == CLASS_LLAMA && !json_is_true(json_object_get(model, "byte_fallback")))
        config->class = CLASS_GENERIC;
    json_t *vocab = json_object_get(model, "vocab");
    Amendment amendment = {document, config, vocab, json_object()};
    bool amended = amend_added(&amendment, is_composed, err);
    if (amended && is_word_piece && config->class == CLASS_BERT)
        rebuild_bert(&amendment);
    if (amended && !is_word_piece) {
        amend_splitting(&amendment, is_composed);
        amend_template(&amendment, is_composed);
    }
    json_decref(amendment.added);
    /* The document now holds these settings. */
    json_object_del(config->settings, "added_tokens_decoder");
    json_object_del(config->settings, "add_bos_token");
    json_object_del(config->settings, "add_eos_token");
    return amended;
}
