#include "data/text/utf8.h"

#include "base/memory.h"

#include <pthread.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static pcre2_code *not_space;

static void compile(void)
{
    not_space = pcre2_compile((PCRE2_SPTR) "[^" UTF8_SPACES "]", PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                              &(int){0}, &(PCRE2_SIZE){0}, NULL);
}

/* PCRE2 checks all of the text before it searches. Its other failures are for want of a few
 * kilobytes, which ends the process, as in an arena. */
static int search(size_t *valid_bytes, Bytes text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compile);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int result = pcre2_match(not_space, text.data, text.size, 0, 0, match, NULL);
    bool is_malformed = result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21;
    if (result < PCRE2_ERROR_NOMATCH && !is_malformed)
        memory_exhausted();
    *valid_bytes = is_malformed ? pcre2_get_startchar(match) : text.size;
    pcre2_match_data_free(match);
    return result;
}

/* These two spare ASCII the search, which would add a fifth to the time of a short line. */
size_t utf8_valid_bytes(Bytes text)
{
    const uint8_t *bytes = text.data;
    size_t ascii = 0, rest = 0;
    while (ascii < text.size && bytes[ascii] < 0x80)
        ascii++;
    if (ascii < text.size)
        search(&rest, (Bytes){bytes + ascii, text.size - ascii});
    return ascii + rest;
}

bool utf8_is_blank(Bytes text)
{
    const uint8_t *bytes = text.data;
    for (size_t i = 0; i < text.size; i++)
        if (bytes[i] > ' ' && bytes[i] < 0x80)
            return false;
    return !text.size || search(&(size_t){0}, text) == PCRE2_ERROR_NOMATCH;
}

size_t utf8_character_start(Bytes text, size_t at)
{
    while ((((const uint8_t *)text.data)[at] & 0xC0) == 0x80)
        at--;
    return at;
}

size_t utf8_trailing_spaces(Bytes text)
{
    size_t end = text.size;
    while (end > 0) {
        size_t start = utf8_character_start(text, end - 1);
        if (!utf8_is_blank((Bytes){(const uint8_t *)text.data + start, end - start}))
            break;
        end = start;
    }
    return text.size - end;
}
