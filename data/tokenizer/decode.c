/* From ids to text. */
#include "base/magic.h"
#include "data/text/utf8.h"
#include "data/tokenizer/parts.h"

#include <string.h>

static const char replacement[] = "\uFFFD";
enum { REPLACEMENT_BYTES = sizeof replacement - 1, LONGEST_CHARACTER = 4 };

/* The pending bytes, and then those of the tokens. */
static Bytes join_tokens(Arena *arena, Detokenizer *detokenizer, Tokens tokens)
{
    const Tokenizer *tokenizer = detokenizer->tokenizer;
    size_t size = detokenizer->pending_size;
    for (int64_t i = 0; i < tokens.count; i++)
        size += tokenizer_token(tokenizer, tokens.ids[i]).size + 1;
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, size + 1);
    size = detokenizer->pending_size;
    memcpy(bytes, detokenizer->pending, size);
    for (int64_t i = 0; i < tokens.count; i++) {
        Bytes token = tokenizer_token(tokenizer, tokens.ids[i]);
        if (!token.size)
            continue;
        bool is_spaced = false;
        if (tokenizer->is_word_piece && detokenizer->has_begun)
            token = word_piece_join(&is_spaced, &tokenizer->word_piece, token);
        if (is_spaced)
            bytes[size++] = ' ';
        size_t stripped =
            tokenizer->metaspace.strips && !detokenizer->has_begun && bytes_start_with(token, " ");
        memcpy(bytes + size, (const uint8_t *)token.data + stripped, token.size - stripped);
        size += token.size - stripped;
        detokenizer->has_begun = true;
    }
    return (Bytes){bytes, size};
}

/* Of text that starts with no whole character: how many of its first bytes could begin one. */
static size_t unfinished_bytes(const uint8_t *bytes, size_t size)
{
    for (size = smaller((int64_t)size, LONGEST_CHARACTER - 1); size; size--) {
        /* Every first byte may be followed by the lowest continuation byte, or by the highest. */
        uint8_t low[] = {0x80, 0x80, 0x80, 0x80}, high[] = {0xBF, 0xBF, 0xBF, 0xBF};
        if (utf8_valid_bytes((Bytes){memcpy(low, bytes, size), sizeof low}) ||
            utf8_valid_bytes((Bytes){memcpy(high, bytes, size), sizeof high}))
            break;
    }
    return size;
}

const char *detokenizer_run(Arena *arena, Detokenizer *detokenizer, Tokens tokens, bool is_last)
{
    Bytes joined = join_tokens(arena, detokenizer, tokens);
    char *text = ARENA_NEW(arena, char, joined.size *REPLACEMENT_BYTES + 1), *out = text;
    detokenizer->pending_size = 0;
    for (const uint8_t *at = joined.data, *end = at + joined.size; at < end;) {
        size_t left = end - at;
        Bytes next = {at, smaller((int64_t)left, LONGEST_CHARACTER)};
        size_t size = strnlen(next.data, utf8_valid_bytes(next));
        if (size) {
            memcpy(out, at, size);
            out += size;
            at += size;
            continue;
        }
        size = *at ? unfinished_bytes(at, left) : 0;
        if (size == left && !is_last) {
            memcpy(detokenizer->pending, at, size);
            detokenizer->pending_size = size;
            break;
        }
        memcpy(out, replacement, sizeof replacement);
        out += REPLACEMENT_BYTES;
        at += larger((int64_t)size, 1);
    }
    return text;
}

const char *tokenizer_decode(Arena *arena, const Tokenizer *tokenizer, Tokens tokens)
{
    return detokenizer_run(arena, &(Detokenizer){.tokenizer = tokenizer}, tokens, true);
}
