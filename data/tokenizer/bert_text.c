#include "data/tokenizer/bert_text.h"

#include "base/containers/reserve.h"
#include "data/text/utf8.h"

#include <utf8proc.h>

enum { DELETE = 0x7F, REPLACEMENT = 0xFFFD };
enum { CAPITAL_DOTTED_I = 0x130, DOT_ABOVE = 0x307 };

/* A character decomposes into up to 4. Each may become 2 in lower case, and 2 spaces may join them.
 */
enum { MOST_PARTS = 4, MOST_NORMAL_BYTES = 2 * 4 * MOST_PARTS + 2 };

/* The package's blocks of CJK ideographs, whose sixth starts 256 after Unicode's Extension E. */
static bool is_ideograph(int32_t character)
{
    static const int32_t blocks[][2] = {{0x4E00, 0x9FFF},   {0x3400, 0x4DBF},   {0x20000, 0x2A6DF},
                                        {0x2A700, 0x2B73F}, {0x2B740, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0xF900, 0xFAFF},   {0x2F800, 0x2FA1F}};
    for (int i = 0; i < COUNT_OF(blocks); i++)
        if (character >= blocks[i][0] && character <= blocks[i][1])
            return true;
    return false;
}

static bool is_dropped(int32_t character)
{
    if (character == '\t' || character == '\n' || character == '\r')
        return false;
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO || character == REPLACEMENT;
}

/* These three return the end of what they wrote. */
static uint8_t *put_cased(uint8_t *out, int32_t character, bool lowercase)
{
    out += utf8proc_encode_char(lowercase ? utf8proc_tolower(character) : character, out);
    /* The one character whose lower case is two. */
    if (lowercase && character == CAPITAL_DOTTED_I)
        out += utf8proc_encode_char(DOT_ABOVE, out);
    return out;
}

static uint8_t *put_without_accents(uint8_t *out, int32_t character, bool lowercase)
{
    int32_t parts[MOST_PARTS];
    ptrdiff_t count =
        utf8proc_decompose_char(character, parts, MOST_PARTS, UTF8PROC_DECOMPOSE, &(int){0});
    for (ptrdiff_t i = 0; i < smaller(count, MOST_PARTS); i++)
        if (utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN)
            out = put_cased(out, parts[i], lowercase);
    return out;
}

static uint8_t *put_normal(uint8_t *out, int32_t character, BertNormalizer normalizer)
{
    if (normalizer.clean_text && is_dropped(character))
        return out;
    if (normalizer.clean_text && utf8_is_space(character))
        character = ' ';
    bool stands_alone = normalizer.handle_chinese_chars && is_ideograph(character);
    if (stands_alone)
        *out++ = ' ';
    if (normalizer.strip_accents)
        out = put_without_accents(out, character, normalizer.lowercase);
    else
        out = put_cased(out, character, normalizer.lowercase);
    if (stands_alone)
        *out++ = ' ';
    return out;
}

bool bert_normalize(NormalText *normal, BertNormalizer normalizer, Bytes text, Error *err)
{
    const uint8_t *at = text.data, *end = at + text.size;
    normal->size = 0;
    while (at < end) {
        /* Printable ASCII keeps its size, so a run of it needs no further room. */
        if (!RESERVE(normal->bytes, normal->capacity, normal->size + (end - at) + MOST_NORMAL_BYTES,
                     err))
            return false;
        uint8_t *out = normal->bytes + normal->size;
        for (; at < end && *at >= ' ' && *at < DELETE; at++)
            *out++ = normalizer.lowercase && *at >= 'A' && *at <= 'Z' ? *at + 'a' - 'A' : *at;
        if (at < end) {
            int32_t character;
            at += utf8proc_iterate(at, end - at, &character);
            out = put_normal(out, character, normalizer);
        }
        normal->size = out - normal->bytes;
    }
    return true;
}

typedef enum WordRole { WITHIN_WORD, BETWEEN_WORDS, WHOLE_WORD } WordRole;

/* Of the character at `at`. All of ASCII's symbols count as punctuation. */
static inline WordRole role_at(ptrdiff_t *size, const uint8_t *at, const uint8_t *end)
{
    int32_t character = *at;
    *size = 1;
    int32_t small = character | ('a' - 'A');
    if ((small >= 'a' && small <= 'z') || (character >= '0' && character <= '9'))
        return WITHIN_WORD;
    if (character >= ' ' && character < DELETE)
        return character == ' ' ? BETWEEN_WORDS : WHOLE_WORD;
    *size = utf8proc_iterate(at, end - at, &character);
    if (utf8_is_space(character))
        return BETWEEN_WORDS;
    utf8proc_category_t category = utf8proc_category(character);
    bool is_punctuation = category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
    return is_punctuation ? WHOLE_WORD : WITHIN_WORD;
}

Bytes bert_take_word(Bytes *text)
{
    const uint8_t *start = text->data, *end = start + text->size;
    ptrdiff_t size = 0;
    WordRole role = BETWEEN_WORDS;
    while (start < end && (role = role_at(&size, start, end)) == BETWEEN_WORDS)
        start += size;
    const uint8_t *stop = start < end ? start + size : end;
    while (role == WITHIN_WORD && stop < end && role_at(&size, stop, end) == WITHIN_WORD)
        stop += size;
    *text = (Bytes){stop, end - stop};
    return (Bytes){start, stop - start};
}
