/* Where a text can be cut so that its parts, encoded apart, get the ids of the whole. */
#include "base/magic.h"
#include "data/text/utf8.h"
#include "data/tokenizer/parts.h"

#include <string.h>

enum { MOST_TRIES = 64, LEAST_MARGIN = 32, NFC_SHRINKING = 4 };

/* The pattern that first cuts at white space, or NULL. Later stages only divide its matches. */
static const Pattern *first_pattern(const Tokenizer *tokenizer)
{
    for (int i = 0; i < tokenizer->pattern_count; i++)
        if (tokenizer->patterns[i].kind != PATTERN_OF_DIGITS)
            return &tokenizer->patterns[i];
    return NULL;
}

/* For BPE with no pattern: whether no token can span the place before byte `at`. */
static bool is_unjoined(const Tokenizer *tokenizer, const uint8_t *text, size_t at)
{
    size_t last = utf8_character_start((Bytes){text, at}, at - 1);
    if (tokenizer->ignore_merges || tokenizer->is_nfc ||
        bytes_start_with((Bytes){text + last, at - last}, METASPACE))
        return false;
    uint8_t before = text[at - 1], after = text[at];
    return tokenizer->byte_ids[before] != NO_TOKEN && tokenizer->byte_ids[after] != NO_TOKEN &&
           !tokenizer->joins[before][after];
}

/* Where a word ends in the run of white space from `start` to `stop`, whatever lies around it; or
 * 0. NFC combines nothing with white space. */
static size_t word_boundary(const Tokenizer *tokenizer, const uint8_t *text, size_t start,
                            size_t stop)
{
    const Pattern *pattern = first_pattern(tokenizer);
    if (!pattern) {
        bool ends_at_spaces = tokenizer->is_word_piece || tokenizer->use_regex;
        return start && (ends_at_spaces || is_unjoined(tokenizer, text, start)) ? start : 0;
    }
    for (size_t at = stop; pattern->kind == PATTERN_OF_LINES && at > start; at--)
        if (text[at - 1] == '\n' || text[at - 1] == '\r')
            return at;
    return 0;
}

/* An added token may span a word's end, or take the white space beside it, so a cut is tried on
 * the text around it. */
static bool try_cut(bool *is_safe, Encoder *encoder, Bytes window, size_t cut, Error *err)
{
    ScratchArena arena = {0};
    Tokens tokens;
    if (!encoder_run_part(&tokens, encoder, window, false, err))
        return false;
    int64_t left = tokens.count;
    const int32_t *whole = arena_copy(&arena, tokens.ids, left * sizeof *whole);
    Bytes parts[] = {{window.data, cut}, {(const uint8_t *)window.data + cut, window.size - cut}};
    *is_safe = true;
    for (int i = 0; *is_safe && i < COUNT_OF(parts); i++) {
        if (!encoder_run_part(&tokens, encoder, parts[i], false, err))
            return false;
        *is_safe =
            tokens.count <= left && memcmp(whole, tokens.ids, tokens.count * sizeof *whole) == 0;
        whole += smaller(tokens.count, left);
        left -= tokens.count;
    }
    *is_safe = *is_safe && left == 0;
    return true;
}

bool encoder_find_cut(size_t *cut, Encoder *encoder, Bytes text, Error *err)
{
    const Tokenizer *tokenizer = encoder_tokenizer(encoder);
    const uint8_t *bytes = text.data;
    size_t margin = LEAST_MARGIN + NFC_SHRINKING * tokenizer->longest_added;
    size_t at = text.size > margin ? utf8_character_start(text, text.size - margin - 1) : 0;
    /* The run that reaches this place may go on after it. */
    at -= utf8_trailing_spaces((Bytes){bytes, at});
    for (int tries = 0; at && tries < MOST_TRIES;) {
        size_t stop = utf8_character_start(text, at - 1);
        at = stop - utf8_trailing_spaces((Bytes){bytes, stop});
        *cut = at < stop ? word_boundary(tokenizer, bytes, at, stop) : 0;
        if (!*cut)
            continue;
        size_t first = at > margin ? utf8_character_start(text, at - margin) : 0;
        Bytes window = {bytes + first, utf8_character_start(text, stop + margin) - first};
        bool is_safe;
        if (!try_cut(&is_safe, encoder, window, *cut - first, err))
            return false;
        if (is_safe)
            return true;
        tries++;
    }
    *cut = 0;
    return true;
}
