/* The files under which transformers gives a text the ids that a model has here. */
#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <string.h>

/* NULL for NO_TOKEN. */
static json_t *content_of(const Tokenizer *tokenizer, int32_t id)
{
    if (id == NO_TOKEN)
        return NULL;
    const Token *token = &tokenizer->tokens[id];
    Bytes content = token->added ? token->added->content : token->bytes;
    return json_stringn(content.data, content.size);
}

/* Byte tokens cover any text, so training needs no <unk>, but transformers' users expect one. */
static int32_t unknown_token(const Tokenizer *tokenizer, TokenizerStyle style)
{
    if (tokenizer->is_word_piece)
        return tokenizer->word_piece.unknown;
    int32_t id = specials_find(tokenizer, style == STYLE_BERT ? "[UNK]" : "<unk>");
    if (tokenizer_is_special(tokenizer, id))
        return id;
    SpecialTokens special = tokenizer->specials;
    return special.begin == special.end ? special.end : NO_TOKEN;
}

static void name_token(json_t *config, const char *key, const Tokenizer *tokenizer, int32_t id)
{
    if (id != NO_TOKEN && !json_is_string(json_object_get(config, key)))
        json_object_set_new(config, key, content_of(tokenizer, id));
}

json_t *tokenizer_describe(const Tokenizer *tokenizer, TokenizerStyle style, int64_t length)
{
    /* This class takes tokenizer.json as it is, where the model's own would rebuild parts of it. */
    json_t *config = json_pack("{s:s, s:b}", "tokenizer_class", "PreTrainedTokenizerFast",
                               "add_prefix_space", tokenizer->add_prefix_space);
    json_object_update_missing(config, tokenizer->config);
    json_object_update_missing_new(
        config, json_pack("{s:[s, s]}", "model_input_names", "input_ids", "attention_mask"));
    json_int_t longest = json_integer_at(config, "model_max_length");
    if (longest <= 0 || longest > length)
        json_object_set_new(config, "model_max_length", json_integer(length));

    /* Files that name their special tokens gain only those that training relies on. */
    SpecialTokens special = tokenizer->specials;
    bool is_named = json_is_string(json_object_get(config, "eos_token"));
    bool wraps = style_wraps_text(style);
    if (!is_named && style != STYLE_BERT) {
        name_token(config, "bos_token", tokenizer, special.begin);
        name_token(config, "eos_token", tokenizer, special.end);
    }
    if (!is_named)
        name_token(config, "unk_token", tokenizer, unknown_token(tokenizer, style));
    if (!is_named && wraps) {
        name_token(config, "cls_token", tokenizer, special.begin);
        name_token(config, "sep_token", tokenizer, special.end);
    }
    if (!is_named || wraps) {
        name_token(config, "pad_token", tokenizer, special.pad);
        name_token(config, "mask_token", tokenizer, special.mask);
    }
    /* tokenizer_json_for takes it out of the post-processor, which outranks this key. */
    if (!wraps && tokenizer->template.after != NO_TOKEN)
        json_object_set_new(config, "eos_token", content_of(tokenizer, special.end));
    return config;
}

/* NULL for NO_TOKEN. */
static json_t *added_token(const Tokenizer *tokenizer, int32_t id)
{
    return json_pack("{s:o, s:i}", "content", content_of(tokenizer, id), "id", id);
}

/* The post-processor that adds special tokens as the style does. NULL if the tokenizer's own does.
 */
static json_t *processor_for(const Tokenizer *tokenizer, TokenizerStyle style)
{
    TokenTemplate template = tokenizer->template;
    bool wraps = style_wraps_text(style);
    json_auto_t *begin =
        added_token(tokenizer, wraps ? tokenizer->specials.begin : template.before);
    json_auto_t *end = added_token(tokenizer, tokenizer->specials.end);
    if (wraps && begin && end && (template.before == NO_TOKEN || template.after == NO_TOKEN))
        return compose_roberta_processor(begin, end, true, tokenizer->add_prefix_space);
    return !wraps && template.after != NO_TOKEN ? compose_template(begin, NULL) : NULL;
}

Bytes tokenizer_json_for(Arena *arena, const Tokenizer *tokenizer, TokenizerStyle style)
{
    json_t *processor = processor_for(tokenizer, style);
    if (!processor)
        return tokenizer->json;
    json_auto_t *document = json_loadb(tokenizer->json.data, tokenizer->json.size, 0, NULL);
    json_object_set_new(document, "post_processor", processor);
    const char *text = json_format(arena, document, JSON_INDENT(1));
    return (Bytes){text, strlen(text)};
}
