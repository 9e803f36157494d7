#include "data/text/utf8.h"

#include <string.h>
#include <utf8proc.h>

/* Returns the bytes of the character at `at`, or a negative number if it is malformed. ASCII is
 * spared the call. */
static ptrdiff_t decode(int32_t *character, Bytes text, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    *character = *bytes;
    return *bytes < 0x80 ? 1 : utf8proc_iterate(bytes, (ptrdiff_t)(text.size - at), character);
}

size_t utf8_valid_bytes(Bytes text)
{
    size_t valid = 0;
    while (valid < text.size) {
        ptrdiff_t size = decode(&(int32_t){0}, text, valid);
        if (size < 0)
            break;
        valid += size;
    }
    return valid;
}

bool utf8_is_space(int32_t character)
{
    if ((character >= '\t' && character <= '\r') || character == 0x85)
        return true;
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

bool utf8_is_blank(Bytes text)
{
    for (size_t at = 0; at < text.size;) {
        int32_t character;
        ptrdiff_t size = decode(&character, text, at);
        if (size < 0 || !utf8_is_space(character))
            return false;
        at += size;
    }
    return true;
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

char *utf8_mend(char *text)
{
    char *end = text + strlen(text);
    for (char *at = text; (at += utf8_valid_bytes((Bytes){at, end - at})) < end;)
        *at = '?';
    return text;
}
