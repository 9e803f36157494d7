#include "data/tokenizer/parts.h"
#include "data/tokenizer/pre_tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { CACHE_SLOTS = 1 << 16, CACHED_BYTES = 22, CACHED_IDS = 10 };

/* 64 bytes. A word takes its slot from whichever was there. */
typedef struct CachedWord {
    uint8_t size, count;
    uint8_t bytes[CACHED_BYTES];
    int32_t ids[CACHED_IDS];
} CachedWord;

/* A token of the word being merged, at the place of its first byte. */
typedef struct EncoderSymbol {
    int32_t id;
    int32_t before, after;
    int32_t rank; /* of its merge with the one after */
} EncoderSymbol;

struct Encoder {
    const Tokenizer *tokenizer;
    PreTokenizer *pre_tokenizer;
    int32_t *ids;
    size_t count, capacity;
    EncoderSymbol *symbols;
    size_t symbol_capacity;
    Heap merges; /* by rank, then place; some are out of date */
    CachedWord cache[CACHE_SLOTS];
};

static bool offer_merge(Encoder *encoder, int32_t at, Error *err)
{
    if (at == ABSENT)
        return true;
    EncoderSymbol *symbol = &encoder->symbols[at];
    symbol->rank = symbol->after == ABSENT ? ABSENT
                                           : pairs_find(&encoder->tokenizer->ranks, symbol->id,
                                                        encoder->symbols[symbol->after].id);
    return symbol->rank == ABSENT || heap_push(&encoder->merges, (Priority){symbol->rank, at}, err);
}

/* Writes the tokens that merging starts from, and gives their count. A byte without a token is
 * dropped, as the package drops it. */
static int32_t spell_bytes(int32_t *ids, const Tokenizer *tokenizer, Bytes word)
{
    int32_t count = 0;
    for (size_t i = 0; i < word.size; i++) {
        ids[count] = tokenizer->byte_ids[((const uint8_t *)word.data)[i]];
        count += ids[count] != NO_TOKEN;
    }
    return count;
}

/* The same for SentencePiece, where only a character without a token is spelled in bytes. */
static int32_t spell_characters(int32_t *ids, const Tokenizer *tokenizer, Bytes word)
{
    int32_t count = 0;
    for (const uint8_t *at = word.data, *end = at + word.size; at < end;) {
        Bytes character = {at, 1 + (*at >= 0xC0) + (*at >= 0xE0) + (*at >= 0xF0)};
        int64_t id = string_map_find(&tokenizer->whole_words, character);
        if (id == ABSENT)
            count += spell_bytes(ids + count, tokenizer, character);
        else
            ids[count++] = (int32_t)id;
        at += character.size;
    }
    return count;
}

/* Appends the word's ids, in time n log n. */
static bool merge_word(Encoder *encoder, Bytes word, Error *err)
{
    const Tokenizer *tokenizer = encoder->tokenizer;
    int32_t *spelled = encoder->ids + encoder->count;
    int32_t size = tokenizer->is_sentence_piece ? spell_characters(spelled, tokenizer, word)
                                                : spell_bytes(spelled, tokenizer, word);
    if (!size)
        return true;
    if (!RESERVE(encoder->symbols, encoder->symbol_capacity, size, err))
        return false;
    EncoderSymbol *symbols = encoder->symbols;
    encoder->merges.count = 0;
    for (int32_t at = size - 1; at >= 0; at--) {
        symbols[at] = (EncoderSymbol){spelled[at], at ? at - 1 : ABSENT,
                                      at + 1 < size ? at + 1 : ABSENT, ABSENT};
        if (!offer_merge(encoder, at, err))
            return false;
    }
    while (encoder->merges.count) {
        Priority next = heap_pop(&encoder->merges);
        int32_t at = (int32_t)next.minor;
        EncoderSymbol *left = &symbols[at];
        if (left->rank != next.major)
            continue;
        EncoderSymbol *right = &symbols[left->after];
        left->id = tokenizer->merges[left->rank].result;
        left->after = right->after;
        right->rank = ABSENT;
        if (left->after != ABSENT)
            symbols[left->after].before = at;
        if (!offer_merge(encoder, left->before, err) || !offer_merge(encoder, at, err))
            return false;
    }
    for (int32_t at = 0; at != ABSENT; at = symbols[at].after)
        encoder->ids[encoder->count++] = symbols[at].id;
    return true;
}

static bool encode_word(Encoder *encoder, Bytes word, Error *err)
{
    const Tokenizer *tokenizer = encoder->tokenizer;
    if (tokenizer->is_word_piece) {
        encoder->count +=
            word_piece_encode(encoder->ids + encoder->count, &tokenizer->word_piece, word);
        return true;
    }
    int64_t id = tokenizer->ignore_merges ? string_map_find(&tokenizer->whole_words, word) : ABSENT;
    if (id == ABSENT)
        return merge_word(encoder, word, err);
    encoder->ids[encoder->count++] = (int32_t)id;
    return true;
}

static bool receive(void *context, int32_t id, Bytes word, Error *err)
{
    Encoder *encoder = context;
    /* The spare room lets a slot's ids be copied whole. */
    if (!RESERVE(encoder->ids, encoder->capacity, encoder->count + word.size + CACHED_IDS, err))
        return false;
    int32_t *ids = encoder->ids + encoder->count;
    if (id != NO_TOKEN) {
        encoder->ids[encoder->count++] = id;
        return true;
    }
    if (word.size > CACHED_BYTES)
        return encode_word(encoder, word, err);
    CachedWord *slot = &encoder->cache[XXH3_64bits(word.data, word.size) % CACHE_SLOTS];
    if (slot->size == word.size && memcmp(slot->bytes, word.data, word.size) == 0) {
        memcpy(ids, slot->ids, sizeof slot->ids);
        encoder->count += slot->count;
        return true;
    }
    if (!encode_word(encoder, word, err))
        return false;
    size_t count = encoder->ids + encoder->count - ids;
    if (count <= CACHED_IDS) {
        slot->size = word.size;
        slot->count = count;
        memcpy(slot->bytes, word.data, word.size);
        memcpy(slot->ids, ids, count * sizeof *ids);
    }
    return true;
}

bool encoder_new(Encoder **encoder, const Tokenizer *tokenizer, Error *err)
{
    Encoder *made = *encoder = calloc(1, sizeof *made);
    if (!made)
        return fail_memory(err, "there is no memory for a cache of words");
    made->tokenizer = tokenizer;
    if (pre_tokenizer_new(&made->pre_tokenizer, tokenizer, receive, made, err))
        return true;
    free(made);
    *encoder = NULL;
    return false;
}

const Tokenizer *encoder_tokenizer(const Encoder *encoder)
{
    return encoder->tokenizer;
}

bool encoder_run_part(Tokens *tokens, Encoder *encoder, Bytes text, bool is_first, Error *err)
{
    encoder->count = 0;
    /* Even no ids have an address. */
    if (!RESERVE(encoder->ids, encoder->capacity, 1, err) ||
        !pre_tokenizer_run(encoder->pre_tokenizer, text, is_first, err))
        return false;
    *tokens = (Tokens){encoder->ids, (int64_t)encoder->count};
    return true;
}

bool encoder_run(Tokens *tokens, Encoder *encoder, Bytes text, Error *err)
{
    return encoder_run_part(tokens, encoder, text, true, err);
}

void encoder_split_special_tokens(Encoder *encoder)
{
    pre_tokenizer_split_special_tokens(encoder->pre_tokenizer);
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    pre_tokenizer_free(encoder->pre_tokenizer);
    free(encoder->merges.items);
    free(encoder->symbols);
    free(encoder->ids);
    free(encoder);
}
