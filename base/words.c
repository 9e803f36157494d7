#include "base/words.h"

#include "base/os/extensions.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { SHOWN_BYTES = 60, LONGEST_WORD = 64, SHORTEST_PART = 3 };

/* Characters that come with text pasted from a web page or a word processor. */
static const struct Lookalike {
    const char *bytes;
    const char *shown;
    const char *remedy;
} lookalikes[] = {
    {"\u00a0", "<U+00A0>", "replace the no-break space with a plain one"},
    {"\u202f", "<U+202F>", "replace the no-break space with a plain one"},
    {"\u200b", "<U+200B>", "remove the zero-width space"},
    {"\ufeff", "<U+FEFF>", "remove the byte-order mark"},
    {"\u2212", "<U+2212>", "replace the minus sign with a plain hyphen"},
    {"\u2013", "<U+2013>", "replace the dash with a plain hyphen"},
    {"\u201c", "<U+201C>", "replace the curly quotes with straight ones"},
    {"\uff1a", "<U+FF1A>", "replace the full-width colon with a plain one and a space"},
};

static const struct Lookalike *lookalike_at(const char *text)
{
    for (int i = 0; i < COUNT_OF(lookalikes); i++)
        if (strncmp(text, lookalikes[i].bytes, strlen(lookalikes[i].bytes)) == 0)
            return &lookalikes[i];
    return NULL;
}

bool word_boolean(bool *value, const char *word)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(word, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

ShortText word_quoted(const char *text)
{
    ShortText shown = {"\""};
    int length = 1;
    /* The cut may wait for up to three bytes, so that it falls between characters. */
    while (*text && length < SHOWN_BYTES + ((*text & 0xC0) == 0x80 ? 3 : 0)) {
        const struct Lookalike *odd = lookalike_at(text);
        char *end = shown.text + length;
        size_t room = sizeof shown.text - length;
        if (odd)
            length += snprintf(end, room, "%s", odd->shown);
        else
            length += snprintf(end, room, iscntrl((unsigned char)*text) ? "<U+%04X>" : "%c", *text);
        text += odd ? strlen(odd->bytes) : 1;
    }
    snprintf(shown.text + length, sizeof shown.text - length, "%s\"", *text ? "..." : "");
    return shown;
}

const char *word_slip(const char *text)
{
    for (const char *at = text; *at; at++) {
        const struct Lookalike *odd = lookalike_at(at);
        if (odd)
            return odd->remedy;
    }
    size_t key = strspn(text, "abcdefghijklmnopqrstuvwxyz_0123456789");
    if (islower((unsigned char)*text) && text[key] == ':' && isgraph((unsigned char)text[key + 1]))
        return "put a space after the colon";
    if (islower((unsigned char)*text) && text[key + strspn(text + key, " ")] == '=')
        return "YAML sets a key with a colon and a space, not with =";
    size_t digits = strspn(text, "+-0123456789");
    if (digits && text[digits] == ',' && isdigit((unsigned char)text[digits + 1]))
        return "a number has no comma: write a decimal as 0.5, a thousand as 1_000 and a list as "
               "[1, 2]";
    return NULL;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
static int edit_distance(const char *a, const char *b)
{
    int rows = (int)strnlen(a, LONGEST_WORD);
    int columns = (int)strnlen(b, LONGEST_WORD);
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= columns; j++) {
            int64_t best = i + j;
            if (i && j)
                best = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1,
                               cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = smaller(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (int)best;
        }
    }
    return cost[rows][columns];
}

/* A short part occurs by chance, as "eps" does in "steps", unless it starts a word. */
static bool holds_part(const char *whole, const char *part)
{
    size_t length = strlen(part);
    if (length != SHORTEST_PART)
        return length > SHORTEST_PART && string_contains_any_case(whole, part);
    for (const char *at = whole; *at; at++)
        if ((at == whole || !isalpha((unsigned char)at[-1])) && strncasecmp(at, part, length) == 0)
            return true;
    return false;
}

const char *nearest_word(const char *word, const char *const *candidates)
{
    const char *nearest = NULL;
    int least = LONGEST_WORD;
    for (; *candidates; candidates++) {
        int distance = edit_distance(word, *candidates);
        int64_t length = larger((int64_t)strlen(word), (int64_t)strlen(*candidates));
        bool likely = distance <= length / 3 || holds_part(word, *candidates) ||
                      holds_part(*candidates, word);
        if (likely && distance < least) {
            nearest = *candidates;
            least = distance;
        }
    }
    return nearest;
}

bool words_include(const char *list, const char *word)
{
    for (const char *at = list; at && *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (length == strlen(word) && strncmp(at, word, length) == 0)
            return true;
        at += length;
    }
    return false;
}

int words_find(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

const char *words_joined(Arena *arena, const char *const *words)
{
    const char *joined = words[0] ? words[0] : "none";
    for (int i = 1; words[0] && words[i]; i++)
        joined = arena_format(arena, "%s%s%s", joined, words[i + 1] ? ", " : " or ", words[i]);
    return joined;
}

void words_suggest(Error *err, const char *word, const char *const *candidates)
{
    const char *slip = word_slip(word);
    const char *nearest = nearest_word(word, candidates);
    ScratchArena scratch = {0};
    if (slip)
        error_append(err, "%s", slip);
    else if (nearest)
        error_append(err, "did you mean %s? Expected %s", nearest,
                     words_joined(&scratch, candidates));
    else
        error_append(err, "expected %s", words_joined(&scratch, candidates));
}
