#include "data/tokenizer/nfc.h"
#include "data/tokenizer/parts.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static void keep_text(Tokenizer *tokenizer, const json_t *document, Bytes text)
{
    Arena *arena = &tokenizer->arena;
    const char *kept = text.size ? arena_copy(arena, text.data, text.size)
                                 : json_format(arena, document, JSON_INDENT(1));
    tokenizer->json = (Bytes){kept, text.size ? text.size : strlen(kept)};
}

bool tokenizer_build(Tokenizer **tokenizer, const json_t *document, Bytes text, Error *err)
{
    Arena arena = {0};
    Tokenizer *built = ARENA_NEW(&arena, Tokenizer, 1);
    built->arena = arena;
    bool read = stages_read(built, document, err) && vocabulary_read(built, document, err);
    read = read && specials_read(built, document, err);
    if (read)
        keep_text(built, document, text);
    else
        tokenizer_free(built);
    *tokenizer = read ? built : NULL;
    return read;
}

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    json_decref(tokenizer->config);
    for (int i = 0; i < tokenizer->pattern_count; i++)
        pattern_free(&tokenizer->patterns[i]);
    free(tokenizer->ranks.slots);
    free(tokenizer->trie.slots);
    free(tokenizer->word_piece.trie.slots);
    string_map_free(&tokenizer->whole_words);
    string_map_free(&tokenizer->added_ids);
    Arena arena = tokenizer->arena;
    arena_free(&arena);
}

Bytes tokenizer_json(const Tokenizer *tokenizer)
{
    return tokenizer->json;
}

static uint64_t hash_word_piece(const Tokenizer *tokenizer, uint64_t hash)
{
    const WordPiece *pieces = &tokenizer->word_piece;
    const int64_t settings[] = {pieces->unknown, pieces->longest_word, tokenizer->has_added[0]};
    hash = XXH3_64bits_withSeed(settings, sizeof settings, hash);
    hash = XXH3_64bits_withSeed(pieces->prefix, strlen(pieces->prefix), hash);
    return XXH3_64bits_withSeed(&tokenizer->normalizer, sizeof tokenizer->normalizer, hash);
}

/* Leaves the hash of a tokenizer like GPT-2's as it is. */
static uint64_t hash_stages(const Tokenizer *tokenizer, uint64_t hash)
{
    for (int i = 0; i < tokenizer->pattern_count; i++) {
        const char *source = tokenizer->patterns[i].source;
        hash = XXH3_64bits_withSeed(source, strlen(source), hash);
    }
    if (!tokenizer->is_nfc && !tokenizer->is_sentence_piece)
        return hash;
    Metaspace metaspace = tokenizer->metaspace;
    const uint8_t settings[] = {tokenizer->is_nfc, tokenizer->has_added[0], metaspace.prepend,
                                metaspace.is_normalizer, metaspace.splits};
    return XXH3_64bits_withSeed(settings, sizeof settings, hash);
}

uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer)
{
    SpecialTokens specials = tokenizer->specials;
    const int32_t settings[] = {tokenizer->add_prefix_space,
                                tokenizer->use_regex,
                                tokenizer->ignore_merges,
                                specials.begin,
                                specials.end,
                                specials.pad,
                                specials.mask};
    uint64_t hash = XXH3_64bits(settings, sizeof settings);
    hash = XXH3_64bits_withSeed(tokenizer->merges, tokenizer->merge_count * sizeof(Merge), hash);
    hash = hash_stages(tokenizer, hash);
    if (tokenizer->is_word_piece)
        hash = hash_word_piece(tokenizer, hash);
    /* With one pass and no normalizer, it does not matter which. */
    bool has_two_passes = tokenizer->has_added[0] && tokenizer->has_added[1];
    for (int32_t id = 0; id < tokenizer->size; id++) {
        const Token *token = &tokenizer->tokens[id];
        AddedToken added = token->added ? *token->added : (AddedToken){0};
        const uint8_t flags[] = {token->is_special, token->added != NULL,
                                 added.lstrip,      added.rstrip,
                                 added.single_word, added.normalized && has_two_passes};
        hash = XXH3_64bits_withSeed(flags, sizeof flags, hash);
        hash = XXH3_64bits_withSeed(token->bytes.data, token->bytes.size, hash);
    }
    return hash;
}

bool tokenizer_is_word_piece(const Tokenizer *tokenizer)
{
    return tokenizer->is_word_piece;
}

int32_t tokenizer_size(const Tokenizer *tokenizer)
{
    return tokenizer->size;
}

SpecialTokens tokenizer_specials(const Tokenizer *tokenizer)
{
    return tokenizer->specials;
}

TokenTemplate tokenizer_template(const Tokenizer *tokenizer)
{
    return tokenizer->template;
}

const char *tokenizer_chat_template(const Tokenizer *tokenizer)
{
    const json_t *templates = json_member(tokenizer->config, "chat_template");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const char *name = json_text_at(json_array_get(templates, i), "name");
        if (name && strcmp(name, "default") == 0)
            return json_text_at(json_array_get(templates, i), "template");
    }
    /* Templates with no default are still not none. */
    if (json_array_size(templates))
        return "";
    return json_string_length(templates) ? json_string_value(templates) : NULL;
}

int32_t tokenizer_first_conflict(const Tokenizer *a, const Tokenizer *b)
{
    for (int32_t id = 0; id < smaller(a->size, b->size); id++) {
        Bytes first = a->tokens[id].bytes, second = b->tokens[id].bytes;
        if (!first.size || !second.size)
            continue;
        if (first.size != second.size || memcmp(first.data, second.data, first.size) != 0)
            return id;
    }
    return NO_TOKEN;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size && tokenizer->tokens[id].is_special;
}

Bytes tokenizer_token(const Tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->size ? tokenizer->tokens[id].bytes : (Bytes){0};
}

bool tokenizer_normalize(Bytes *text, NormalText *buffer, const Tokenizer *tokenizer,
                         bool is_resumed, Error *err)
{
    Metaspace metaspace = tokenizer->metaspace;
    bool normalized;
    if (tokenizer->is_word_piece)
        normalized = bert_normalize(buffer, tokenizer->normalizer, *text, err);
    else if (tokenizer->is_nfc)
        normalized = nfc_normalize(buffer, *text, err);
    else if (metaspace.is_normalizer)
        normalized = metaspace_normalize(buffer, metaspace, *text,
                                         metaspace.prepend != PREPEND_NEVER && !is_resumed, err);
    else
        return true;
    *text = (Bytes){buffer->bytes, buffer->size};
    return normalized;
}
