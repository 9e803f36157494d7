#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A trained vocabulary starts with the `first` special tokens and ends with the `last`. */
typedef struct StyleTokens {
    const char *first[4];
    int first_count;
    const char *last;
} StyleTokens;

static const StyleTokens style_tokens[] = {
    [STYLE_ROBERTA] = {{"<s>", "<pad>", "</s>", "<unk>"}, 4, "<mask>"},
    [STYLE_GPT2] = {.last = "<|endoftext|>"},
    [STYLE_BERT] = {{"[PAD]", "[UNK]", "[CLS]", "[SEP]"}, 4, "[MASK]"},
};

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *document_of(json_t *vocab, json_t *merges, TokenizerStyle style)
{
    const StyleTokens *specials = &style_tokens[style];
    json_auto_t *added = json_object();
    for (int i = 0; i <= specials->first_count; i++) {
        const char *name = i < specials->first_count ? specials->first[i] : specials->last;
        json_object_set_new(added, name, compose_added(name, true));
    }
    json_t *document = compose_document(vocab, merges, added, false);
    if (style == STYLE_BERT)
        json_object_set_new(document, "post_processor",
                            compose_bert_template(json_object_get(added, "[CLS]"),
                                                  json_object_get(added, "[SEP]")));
    return document;
}

static bool build(Tokenizer **tokenizer, TokenizerStyle style, Learned learned, Error *err)
{
    ScratchArena arena = {0};
    const StyleTokens *specials = &style_tokens[style];
    int32_t size = specials->first_count + BYTE_VALUES + learned.count + 1;
    const char **names = ARENA_NEW(&arena, const char *, size);
    memcpy(names, specials->first, specials->first_count * sizeof *names);
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        names[specials->first_count + byte] =
            arena_format(&arena, "%s", byte_alphabet_of(byte).text);
    qsort(names + specials->first_count, BYTE_VALUES, sizeof *names, by_text);
    names[size - 1] = specials->last;

    json_auto_t *vocab = json_object(), *merges = json_array();
    for (int32_t rank = 0; rank < learned.count; rank++) {
        Merge merge = learned.merges[rank];
        const char *left = names[merge.left], *right = names[merge.right];
        names[merge.result] = arena_format(&arena, "%s%s", left, right);
        json_array_append_new(merges, json_sprintf("%s %s", left, right));
    }
    for (int32_t id = 0; id < size; id++)
        json_object_set_new(vocab, names[id], json_integer(id));
    json_auto_t *document = document_of(vocab, merges, style);
    return tokenizer_build(tokenizer, document, (Bytes){0}, err);
}

/* The files, or without them the feed. */
typedef struct TrainingText {
    const TextFiles *files;
    int threads;
    TextFeed feed;
} TrainingText;

static bool count_words(StringMap *words, const Tokenizer *plain, TrainingText text, Error *err)
{
    const TextFiles *files = text.files;
    bool counted = files ? word_counts_take(words, plain, files, text.threads, err)
                         : word_counts_feed(words, plain, text.feed, err);
    if (!counted || words->count)
        return counted;
    error_set(err, ERROR_INPUT, "there are no words to learn a tokenizer from");
    if (files)
        error_prefix(err, "%s%s", files->paths[0], files->count > 1 ? " and the other files" : "");
    return false;
}

static bool train(Tokenizer **tokenizer, TrainingText text, int64_t size, TokenizerStyle style,
                  Error *err)
{
    *tokenizer = NULL;
    int32_t first_id = style_tokens[style].first_count + BYTE_VALUES, least = first_id + 1;
    if (size < least || size > TOKENIZER_MAX_SIZE)
        return refuse(err,
                      "a vocabulary of %" PRId64 " tokens is out of range; give from %d, which is "
                      "the bytes and special tokens alone, to %d",
                      size, least, TOKENIZER_MAX_SIZE);
    ScratchArena arena = {0};
    Tokenizer *plain = NULL;
    StringMap words = {0};
    Learned learned = {0};
    bool trained = build(&plain, style, learned, err) && count_words(&words, plain, text, err);
    int32_t merges = (int32_t)size - least;
    trained =
        trained && learn_merges(&learned, &arena, &words, plain->byte_ids, first_id, merges, err);
    trained = trained && build(tokenizer, style, learned, err);
    string_map_free(&words);
    tokenizer_free(plain);
    return trained;
}

bool tokenizer_train(Tokenizer **tokenizer, const TextFiles *files, int64_t size,
                     TokenizerStyle style, int threads, Error *err)
{
    return train(tokenizer, (TrainingText){files, .threads = threads}, size, style, err);
}

bool tokenizer_train_on_feed(Tokenizer **tokenizer, TextFeed feed, int64_t size,
                             TokenizerStyle style, Error *err)
{
    return train(tokenizer, (TrainingText){.feed = feed}, size, style, err);
}
