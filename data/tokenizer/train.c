#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const TokenizerStyle roberta_style = {1, {"<s>", "<pad>", "</s>", "<unk>"}, 4, "<mask>", true};
const TokenizerStyle gpt2_style = {2, .last = "<|endoftext|>"};

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool build(Tokenizer **tokenizer, const TokenizerStyle *style, Learned learned, Error *err)
{
    ScratchArena arena = {0};
    int32_t size = style->first_count + BYTE_VALUES + learned.count + 1;
    const char **names = ARENA_NEW(&arena, const char *, size);
    memcpy(names, style->first, style->first_count * sizeof *names);
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        names[style->first_count + byte] = arena_format(&arena, "%s", byte_alphabet_of(byte).text);
    qsort(names + style->first_count, BYTE_VALUES, sizeof *names, by_text);
    names[size - 1] = style->last;

    json_auto_t *vocab = json_object(), *merges = json_array();
    for (int32_t rank = 0; rank < learned.count; rank++) {
        Merge merge = learned.merges[rank];
        const char *left = names[merge.left], *right = names[merge.right];
        names[merge.result] = arena_format(&arena, "%s%s", left, right);
        json_array_append_new(merges, json_sprintf("%s %s", left, right));
    }
    for (int32_t id = 0; id < size; id++)
        json_object_set_new(vocab, names[id], json_integer(id));
    json_auto_t *added = compose_specials(vocab);
    json_auto_t *document = compose_document(vocab, merges, added, false);
    return tokenizer_build(tokenizer, document, (Bytes){0}, err);
}

bool tokenizer_train(Tokenizer **tokenizer, const TextFiles *files, int64_t size,
                     const TokenizerStyle *style, int threads, Error *err)
{
    *tokenizer = NULL;
    int32_t first_id = style->first_count + BYTE_VALUES, least = first_id + 1;
    if (size < least || size > TOKENIZER_MAX_SIZE)
        return refuse(err,
                      "a vocabulary of %" PRId64 " tokens is out of range; give from %d, which is "
                      "the bytes and special tokens alone, to %d",
                      size, least, TOKENIZER_MAX_SIZE);
    ScratchArena arena = {0};
    Tokenizer *plain = NULL;
    Lexicon words = {0};
    Learned learned = {0};
    bool trained = build(&plain, style, learned, err);
    trained = trained && word_counts_take(&words, plain, files, threads, err);
    if (trained && words.count == 0)
        trained = refuse(err, "%s%s: there are no words to learn a tokenizer from", files->paths[0],
                         files->count > 1 ? " and the other files" : "");
    int32_t merges = (int32_t)size - least;
    trained =
        trained && learn_merges(&learned, &arena, &words, plain->byte_ids, first_id, merges, err);
    trained = trained && build(tokenizer, style, learned, err);
    lexicon_free(&words);
    tokenizer_free(plain);
    return trained;
}
