#include "data/text/utf8.h"

/* The bytes of the character at `at`; 0 if it is malformed. */
static size_t decode(uint32_t *point, Bytes text, size_t at)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.data + at;
    *point = bytes[0];
    if (*point < 0x80)
        return 1;
    size_t size = *point >= 0xF0 ? 4 : *point >= 0xE0 ? 3 : 2;
    if (*point < 0xC0 || *point > 0xF4 || size > text.size - at)
        return 0;
    *point &= 0x7FU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3F);
    }
    bool is_surrogate = *point >= 0xD800 && *point <= 0xDFFF;
    return *point < least[size] || *point > 0x10FFFF || is_surrogate ? 0 : size;
}

size_t utf8_valid_bytes(Bytes text)
{
    size_t at = 0;
    uint32_t point;
    for (size_t size = 1; size && at < text.size; at += size)
        size = ((const uint8_t *)text.data)[at] < 0x80 ? 1 : decode(&point, text, at);
    return at;
}

static bool is_white_space(uint32_t point)
{
    return (point >= '\t' && point <= '\r') || point == ' ' || point == 0x85 || point == 0xA0 ||
           point == 0x1680 || (point >= 0x2000 && point <= 0x200A) || point == 0x2028 ||
           point == 0x2029 || point == 0x202F || point == 0x205F || point == 0x3000;
}

bool utf8_is_blank(Bytes text)
{
    for (size_t at = 0; at < text.size;) {
        uint32_t point;
        at += decode(&point, text, at);
        if (!is_white_space(point))
            return false;
    }
    return true;
}
