#include "data/tokenizer/compose.h"

#include "base/arena.h"
#include "data/tokenizer/metaspace.h"

#include <stdlib.h>
#include <string.h>

json_t *compose_added(const char *content, bool special)
{
    return json_pack("{s:n, s:s, s:b, s:b, s:b, s:b, s:b}", "id", "content", content, "single_word",
                     false, "lstrip", strcmp(content, "<mask>") == 0, "rstrip", false, "normalized",
                     !special, "special", special);
}

json_t *compose_specials(const json_t *vocab)
{
    static const char *const names[] = {"<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"};
    json_t *added = json_object();
    /* RoBERTa's vocabulary keeps GPT-2's token, the last of these, as an ordinary one. */
    int count = COUNT_OF(names) - (json_object_get(vocab, "<s>") != NULL);
    for (int i = 0; i < count; i++)
        if (json_object_get(vocab, names[i]))
            json_object_set_new(added, names[i], compose_added(names[i], true));
    return added;
}

static json_int_t id_of(const json_t *token)
{
    return json_integer_at(token, "id");
}

static int by_id(const void *a, const void *b)
{
    json_int_t first = id_of(*(json_t *const *)a), second = id_of(*(json_t *const *)b);
    return (first > second) - (first < second);
}

/* In the order of their ids, in which the package numbers those that are not in the vocabulary. */
json_t *compose_added_list(const json_t *vocab, json_t *added)
{
    ScratchArena arena = {0};
    json_t **tokens = ARENA_NEW(&arena, json_t *, json_object_size(added)), *token;
    json_int_t next_id = (json_int_t)json_object_size(vocab);
    size_t count = 0;
    const char *name;
    json_object_foreach (added, name, token)
        next_id += !json_is_null(json_object_get(token, "id")) && !json_object_get(vocab, name);
    json_object_foreach (added, name, token) {
        json_t *known = json_object_get(vocab, name);
        if (json_is_null(json_object_get(token, "id")))
            json_object_set_new(token, "id", known ? json_incref(known) : json_integer(next_id++));
        tokens[count++] = token;
    }
    qsort(tokens, count, sizeof *tokens, by_id);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(list, tokens[i]);
    return list;
}

json_t *compose_byte_level(bool add_prefix_space)
{
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                     add_prefix_space, "trim_offsets", true, "use_regex", true);
}

json_t *compose_split(const char *pattern, bool add_prefix_space)
{
    json_t *split = json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern", "Regex",
                              pattern, "behavior", "Isolated", "invert", false);
    json_t *byte_level = compose_byte_level(add_prefix_space);
    json_object_set_new(byte_level, "use_regex", json_false());
    return json_pack("{s:s, s:[o, o]}", "type", "Sequence", "pretokenizers", split, byte_level);
}

json_t *compose_replace(const char *from, const char *to)
{
    return json_pack("{s:s, s:{s:s}, s:s}", "type", "Replace", "pattern", "String", from, "content",
                     to);
}

json_t *compose_fallback_decoder(bool strips)
{
    json_t *stages = json_pack("[o, {s:s}, {s:s}]", compose_replace(METASPACE, " "), "type",
                               "ByteFallback", "type", "Fuse");
    if (strips)
        json_array_append_new(stages, json_pack("{s:s, s:s, s:i, s:i}", "type", "Strip", "content",
                                                " ", "start", 1, "stop", 0));
    return json_pack("{s:s, s:o}", "type", "Sequence", "decoders", stages);
}

json_t *compose_roberta_processor(const json_t *cls, const json_t *sep, bool trim_offsets,
                                  bool add_prefix_space)
{
    return json_pack("{s:s, s:[O, I], s:[O, I], s:b, s:b}", "type", "RobertaProcessing", "sep",
                     json_object_get(sep, "content"), id_of(sep), "cls",
                     json_object_get(cls, "content"), id_of(cls), "trim_offsets", trim_offsets,
                     "add_prefix_space", add_prefix_space);
}

/* Appends a text, with the tokens around it, to the pieces of a template. */
static void add_template(json_t *pieces, const json_t *before, const char *text,
                         const json_t *after)
{
    const json_t *tokens[] = {before, NULL, after};
    int type_id = json_array_size(pieces) > 0;
    for (int i = 0; i < COUNT_OF(tokens); i++) {
        const char *name = i == 1 ? text : json_text_at(tokens[i], "content");
        if (name)
            json_array_append_new(pieces,
                                  json_pack("{s:{s:s, s:i}}", i == 1 ? "Sequence" : "SpecialToken",
                                            "id", name, "type_id", type_id));
    }
}

static void define_token(json_t *definitions, const json_t *token)
{
    const char *name = json_text_at(token, "content");
    if (name)
        json_object_set_new(
            definitions, name,
            json_pack("{s:s, s:[I], s:[s]}", "id", name, "ids", id_of(token), "tokens", name));
}

/* `between` comes before the second text of a pair. */
static json_t *template_of(const json_t *before, const json_t *between, const json_t *after)
{
    json_t *single = json_array(), *pair = json_array(), *definitions = json_object();
    add_template(single, before, "A", after);
    add_template(pair, before, "A", after);
    add_template(pair, between, "B", after);
    define_token(definitions, before);
    define_token(definitions, after);
    return json_pack("{s:s, s:o, s:o, s:o}", "type", "TemplateProcessing", "single", single, "pair",
                     pair, "special_tokens", definitions);
}

json_t *compose_template(const json_t *before, const json_t *after)
{
    return template_of(before, before, after);
}

json_t *compose_bert_template(const json_t *cls, const json_t *sep)
{
    return template_of(cls, NULL, sep);
}

static json_t *post_processor(const json_t *added, bool add_prefix_space)
{
    const json_t *begin = json_object_get(added, "<s>"), *end = json_object_get(added, "</s>");
    if (!begin || !end || json_object_get(added, "<|endoftext|>"))
        return compose_byte_level(add_prefix_space);
    return compose_roberta_processor(begin, end, true, add_prefix_space);
}

json_t *compose_document(json_t *vocab, json_t *merges, json_t *added, bool add_prefix_space)
{
    json_t *list = compose_added_list(vocab, added);
    json_t *model = json_pack("{s:s, s:O, s:O}", "type", "BPE", "vocab", vocab, "merges", merges);
    return json_pack("{s:s, s:n, s:n, s:o, s:n, s:o, s:o, s:o, s:o}", "version", "1.0",
                     "truncation", "padding", "added_tokens", list, "normalizer", "pre_tokenizer",
                     compose_byte_level(add_prefix_space), "post_processor",
                     post_processor(added, add_prefix_space), "decoder", compose_byte_level(true),
                     "model", model);
}

json_t *compose_word_piece_document(json_t *vocab)
{
    return json_pack("{s:s, s:n, s:n, s:[], s:{s:s, s:O}}", "version", "1.0", "truncation",
                     "padding", "added_tokens", "model", "type", "WordPiece", "vocab", vocab);
}

bool document_is_word_piece(const json_t *document)
{
    const json_t *model = json_member(document, "model");
    const char *type = json_text_at(model, "type");
    /* Old files do not say their model's type. */
    return type ? strcmp(type, "WordPiece") == 0
                : json_member(model, "max_input_chars_per_word") != NULL;
}
