#include "data/tokenizer/nfc.h"

#include "base/containers/reserve.h"
#include "data/text/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Characters below U+0300, which starts with this byte, are normal and combine with none before. */
enum { FIRST_MARK_BYTE = 0xCC };

/* Nor does this vowel, which utf8proc 2.8 would drop after a syllable. */
enum { HANGUL_O_YAE = 0x11A7 };

enum { MOST_PARTS = 4, CODE_BITS = 21, PLACE_BITS = 32 };

typedef struct Decomposed {
    int32_t *codes;
    size_t count, capacity;
    int64_t *keys; /* for sorting: a combining class, a place and a code */
    size_t key_capacity;
} Decomposed;

static int by_key(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

/* Sorts each run of marks by combining class, stably. utf8proc's own sort is quadratic. */
static bool order_marks(Decomposed *text, Error *err)
{
    if (!RESERVE(text->keys, text->key_capacity, text->count, err))
        return false;
    size_t marks = 0;
    for (size_t at = 0; at <= text->count; at++) {
        int64_t class =
            at < text->count ? utf8proc_get_property(text->codes[at])->combining_class : 0;
        if (class) {
            text->keys[marks++] =
                (class << PLACE_BITS | (int64_t)at) << CODE_BITS | text->codes[at];
            continue;
        }
        if (marks > 1) {
            qsort(text->keys, marks, sizeof *text->keys, by_key);
            for (size_t i = 0; i < marks; i++)
                text->codes[at - marks + i] = (int32_t)(text->keys[i] & ((1 << CODE_BITS) - 1));
        }
        marks = 0;
    }
    return true;
}

static bool append(NormalText *normal, const void *bytes, size_t size, Error *err)
{
    if (!RESERVE(normal->bytes, normal->capacity, normal->size + size + 1, err))
        return false;
    memcpy(normal->bytes + normal->size, bytes, size);
    normal->size += size;
    return true;
}

/* Appends the character at `*at` with those that may combine with it, and moves past them. */
static bool append_composed(NormalText *normal, Decomposed *parts, Bytes text, size_t *at,
                            Error *err)
{
    const uint8_t *bytes = text.data;
    parts->count = 0;
    while (*at < text.size) {
        int32_t code;
        ptrdiff_t size = utf8proc_iterate(bytes + *at, (ptrdiff_t)(text.size - *at), &code);
        if (parts->count && (bytes[*at] < FIRST_MARK_BYTE || code == HANGUL_O_YAE))
            break;
        /* utf8proc_reencode writes a null after the text. */
        if (!RESERVE(parts->codes, parts->capacity, parts->count + MOST_PARTS + 1, err))
            return false;
        parts->count += utf8proc_decompose_char(code, parts->codes + parts->count, MOST_PARTS,
                                                UTF8PROC_DECOMPOSE, &(int){0});
        *at += size;
    }
    if (!order_marks(parts, err))
        return false;
    ptrdiff_t size = utf8proc_reencode(parts->codes, (ptrdiff_t)parts->count,
                                       UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    return append(normal, parts->codes, size, err);
}

bool nfc_normalize(NormalText *normal, Bytes text, Error *err)
{
    const uint8_t *bytes = text.data;
    Decomposed parts = {0};
    bool written = true;
    normal->size = 0;
    for (size_t at = 0; written && at < text.size;) {
        size_t start = at;
        while (at < text.size && bytes[at] < FIRST_MARK_BYTE)
            at++;
        if (at > start && at < text.size)
            at = utf8_character_start(text, at - 1);
        written = append(normal, bytes + start, at - start, err);
        if (written && at < text.size)
            written = append_composed(normal, &parts, text, &at, err);
    }
    free(parts.codes);
    free(parts.keys);
    return written;
}
