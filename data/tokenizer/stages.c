/* What a tokenizer.json has around its vocabulary. */
#include "base/words.h"
#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <string.h>

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool has_type(const json_t *stage, const char *type)
{
    return is_text(json_member(stage, "type"), type);
}

static bool refuse_stage(const char *name, const json_t *stage, const char *known, Error *err)
{
    const char *type = json_text_at(stage, "type");
    return refuse(err, "%s: %s is not implemented; Lockstep reads %s", name,
                  type    ? word_quoted(type).text
                  : stage ? "one without a type"
                          : "null",
                  known);
}

static bool read_flag(bool *flag, const json_t *stage, const char *key, bool by_default, Error *err)
{
    const json_t *value = json_member(stage, key);
    *flag = value ? json_is_true(value) : by_default;
    return !value || json_is_boolean(value) || refuse(err, "%s is neither true nor false", key);
}

static bool read_byte_level(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    const json_t *model = json_member(document, "model");
    static const char *const unset[] = {"dropout", "byte_fallback", "continuing_subword_prefix",
                                        "end_of_word_suffix"};
    for (int i = 0; i < COUNT_OF(unset); i++) {
        const json_t *value = json_member(model, unset[i]);
        if (value && !json_is_false(value) && !is_text(value, "") &&
            !(json_is_number(value) && json_number_value(value) == 0))
            return refuse(err, "model.%s is set, and is not implemented", unset[i]);
    }
    const json_t *normalizer = json_member(document, "normalizer");
    const json_t *words = json_member(document, "pre_tokenizer");
    const json_t *decoder = json_member(document, "decoder");
    if (normalizer)
        return refuse_stage("normalizer", normalizer, "byte-level BPE, with no normalizer", err);
    if (!has_type(words, "ByteLevel"))
        return refuse_stage("pre_tokenizer", words,
                            "byte-level BPE, with the pre_tokenizer ByteLevel", err);
    if (decoder && !has_type(decoder, "ByteLevel"))
        return refuse_stage("decoder", decoder, "byte-level BPE, with the decoder ByteLevel", err);
    return read_flag(&tokenizer->ignore_merges, model, "ignore_merges", false, err) &&
           read_flag(&tokenizer->add_prefix_space, words, "add_prefix_space", true, err) &&
           read_flag(&tokenizer->use_regex, words, "use_regex", true, err);
}

static bool read_bert_stages(BertNormalizer *flags, const json_t *document, Error *err)
{
    const json_t *normalizer = json_member(document, "normalizer");
    const json_t *words = json_member(document, "pre_tokenizer");
    const json_t *decoder = json_member(document, "decoder");
    if (!has_type(words, "BertPreTokenizer"))
        return refuse_stage("pre_tokenizer", words, "WordPiece with BertPreTokenizer", err);
    if (decoder && !has_type(decoder, "WordPiece"))
        return refuse_stage("decoder", decoder, "WordPiece with its own decoder", err);
    if (!normalizer)
        return true;
    if (!has_type(normalizer, "BertNormalizer"))
        return refuse_stage("normalizer", normalizer, "WordPiece with BertNormalizer or none", err);
    return read_flag(&flags->clean_text, normalizer, "clean_text", true, err) &&
           read_flag(&flags->handle_chinese_chars, normalizer, "handle_chinese_chars", true, err) &&
           read_flag(&flags->lowercase, normalizer, "lowercase", true, err) &&
           read_flag(&flags->strip_accents, normalizer, "strip_accents", flags->lowercase, err);
}

bool stages_read(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    const json_t *model = json_member(document, "model");
    if (!json_is_object(model))
        return refuse(err, "it has no model, so it is not a tokenizer; give a " FILE_TOKENIZER
                           ", or a file named " FILE_VOCAB " or " FILE_WORD_PIECES);
    tokenizer->is_word_piece = document_is_word_piece(document);
    if (tokenizer->is_word_piece)
        return read_bert_stages(&tokenizer->normalizer, document, err);
    /* Old files do not say their model's type. */
    if (json_member(model, "type") ? !has_type(model, "BPE") : !json_member(model, "merges"))
        return refuse_stage("model", model, "the models BPE and WordPiece", err);
    return read_byte_level(tokenizer, document, err);
}

static bool read_template_token(int32_t *role, Tokenizer *tokenizer, const json_t *id, Error *err)
{
    json_int_t value = json_integer_value(id);
    if (!json_is_integer(id) || value < 0 || value >= tokenizer->size ||
        !tokenizer->tokens[value].bytes.size)
        return refuse(err, "post_processor: it adds a token that is not in the vocabulary");
    *role = (int32_t)value;
    tokenizer->tokens[value].is_special = true;
    return true;
}

static bool read_template(Tokenizer *tokenizer, const json_t *processor, Error *err)
{
    const json_t *pieces = json_member(processor, "single");
    int32_t *role = &tokenizer->template.before;
    bool after_text = false;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_member(piece, "Sequence") && !after_text) {
            after_text = true;
            role = &tokenizer->template.after;
            continue;
        }
        const char *name = json_text_at(json_member(piece, "SpecialToken"), "id");
        const json_t *ids =
            json_member(json_member(json_member(processor, "special_tokens"), name), "ids");
        if (!role || json_array_size(ids) != 1)
            return refuse(err, "post_processor: a template with more than one token on a side of "
                               "the text is not implemented");
        if (!read_template_token(role, tokenizer, json_array_get(ids, 0), err))
            return false;
        role = NULL;
    }
    return true;
}

static bool read_processor(Tokenizer *tokenizer, const json_t *processor, Error *err)
{
    TokenTemplate *template = &tokenizer->template;
    if (!processor || has_type(processor, "ByteLevel"))
        return true;
    if (has_type(processor, "TemplateProcessing"))
        return read_template(tokenizer, processor, err);
    if (!has_type(processor, "RobertaProcessing") && !has_type(processor, "BertProcessing"))
        return refuse_stage("post_processor", processor,
                            "ByteLevel, RobertaProcessing, BertProcessing or TemplateProcessing",
                            err);
    return read_template_token(&template->before, tokenizer,
                               json_array_get(json_member(processor, "cls"), 1), err) &&
           read_template_token(&template->after, tokenizer,
                               json_array_get(json_member(processor, "sep"), 1), err);
}

int32_t specials_find(const Tokenizer *tokenizer, const char *content)
{
    int64_t id = content ? string_map_find(&tokenizer->added_ids, (Bytes){content, strlen(content)})
                         : ABSENT;
    return id == ABSENT ? NO_TOKEN : (int32_t)id;
}

/* `from_template` if there is one, else the token that the config names under one of the keys, else
 * the first of the usual ones that the tokenizer has. Both lists end with NULL. */
static int32_t choose(const Tokenizer *tokenizer, int32_t from_template, const char *const *keys,
                      const char *const *usual)
{
    int32_t id = from_template;
    for (; id == NO_TOKEN && *keys; keys++)
        id = specials_find(tokenizer, json_text_at(tokenizer->config, *keys));
    for (; id == NO_TOKEN && *usual; usual++)
        id = specials_find(tokenizer, *usual);
    return id;
}

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static void choose_specials(Tokenizer *tokenizer)
{
    TokenTemplate template = tokenizer->template;
    bool is_bert = tokenizer->is_word_piece;
    tokenizer->specials = (SpecialTokens){
        .begin = choose(tokenizer, template.before, LIST("bos_token", "cls_token"),
                        is_bert ? LIST("[CLS]") : LIST("<|endoftext|>", "<s>")),
        .end = choose(tokenizer, template.after, LIST("eos_token", "sep_token"),
                      is_bert ? LIST("[SEP]") : LIST("<|endoftext|>", "</s>")),
        .pad = choose(tokenizer, NO_TOKEN, LIST("pad_token"),
                      is_bert ? LIST("[PAD]") : LIST("<pad>", "[PAD]", "<|pad|>", "<|padding|>")),
        .mask = choose(tokenizer, NO_TOKEN, LIST("mask_token"),
                       is_bert ? LIST("[MASK]") : LIST("<mask>", "[MASK]")),
    };
}

bool specials_read(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    tokenizer->template = (TokenTemplate){NO_TOKEN, NO_TOKEN};
    const json_t *processor = json_member(document, "post_processor");
    if (!read_processor(tokenizer, processor, err))
        return false;
    framings_read(tokenizer, processor);
    choose_specials(tokenizer);
    return true;
}

void specials_configure(Tokenizer *tokenizer, json_t *config)
{
    tokenizer->config = json_incref(config);
    choose_specials(tokenizer);
}
