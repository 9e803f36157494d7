#include "data/tokenizer/compose.h"

#include "base/arena.h"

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
    return json_integer_value(json_object_get(token, "id"));
}

static int by_id(const void *a, const void *b)
{
    json_int_t first = id_of(*(json_t *const *)a), second = id_of(*(json_t *const *)b);
    return (first > second) - (first < second);
}

/* In the order of their ids, in which the package numbers those that are not in the vocabulary. */
static json_t *list_added(const json_t *vocab, json_t *added)
{
    Arena arena = {0};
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
    arena_free(&arena);
    return list;
}

static json_t *byte_level(bool add_prefix_space)
{
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                     add_prefix_space, "trim_offsets", true, "use_regex", true);
}

static json_t *post_processor(const json_t *added, bool add_prefix_space)
{
    const json_t *begin = json_object_get(added, "<s>"), *end = json_object_get(added, "</s>");
    if (!begin || !end || json_object_get(added, "<|endoftext|>"))
        return byte_level(add_prefix_space);
    return json_pack("{s:s, s:[s, I], s:[s, I], s:b, s:b}", "type", "RobertaProcessing", "sep",
                     "</s>", id_of(end), "cls", "<s>", id_of(begin), "trim_offsets", true,
                     "add_prefix_space", add_prefix_space);
}

json_t *compose_document(json_t *vocab, json_t *merges, json_t *added, bool add_prefix_space)
{
    json_t *list = list_added(vocab, added);
    json_t *model = json_pack("{s:s, s:O, s:O}", "type", "BPE", "vocab", vocab, "merges", merges);
    return json_pack("{s:s, s:n, s:n, s:o, s:n, s:o, s:o, s:o, s:o}", "version", "1.0",
                     "truncation", "padding", "added_tokens", list, "normalizer", "pre_tokenizer",
                     byte_level(add_prefix_space), "post_processor",
                     post_processor(added, add_prefix_space), "decoder", byte_level(true), "model",
                     model);
}
