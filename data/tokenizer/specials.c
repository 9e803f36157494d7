/* The post-processor, and the tokens that begin, end, pad and mask a text. */
#include "data/tokenizer/parts.h"

#include <string.h>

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
    if (!processor)
        return true;
    if (stage_is(processor, "TemplateProcessing"))
        return read_template(tokenizer, processor, err);
    if (!stage_is(processor, "RobertaProcessing") && !stage_is(processor, "BertProcessing"))
        return stage_refuse("post_processor", processor,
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
                      is_bert ? LIST("[SEP]") : LIST("<|endoftext|>", "</s>", "<|end_of_text|>")),
        .pad = choose(tokenizer, NO_TOKEN, LIST("pad_token"),
                      is_bert ? LIST("[PAD]") : LIST("<pad>", "[PAD]", "<|pad|>", "<|padding|>")),
        .mask = choose(tokenizer, NO_TOKEN, LIST("mask_token"),
                       is_bert ? LIST("[MASK]") : LIST("<mask>", "[MASK]")),
    };
}

/* Of a Sequence, the one stage that is not ByteLevel, which changes only offsets. */
static bool find_processor(const json_t **processor, const json_t *document, Error *err)
{
    json_auto_t *stages = stage_list(json_member(document, "post_processor"), "processors");
    *processor = NULL;
    for (size_t i = 0; i < json_array_size(stages); i++) {
        if (stage_is(json_array_get(stages, i), "ByteLevel"))
            continue;
        if (*processor)
            return refuse(err, "post_processor: a Sequence with more than one stage besides "
                               "ByteLevel is not implemented");
        *processor = json_array_get(stages, i);
    }
    return true;
}

bool specials_read(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    tokenizer->template = (TokenTemplate){NO_TOKEN, NO_TOKEN};
    const json_t *processor;
    if (!find_processor(&processor, document, err) || !read_processor(tokenizer, processor, err))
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
