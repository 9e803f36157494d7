#include "data/tokenizer/byte_alphabet.h"

#include <utf8proc.h>

/* The bytes that Latin-1 does not show are 0x00 to 0x20, 0x7F to 0xA0, and 0xAD. */
enum { FOR_00 = 0x100, FOR_7F = FOR_00 + 0x21, FOR_AD = FOR_7F + 0x22 };

static int character_of(int byte)
{
    if (byte <= 0x20)
        return FOR_00 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return FOR_7F + byte - 0x7F;
    return byte == 0xAD ? FOR_AD : byte;
}

static uint8_t byte_of(int character)
{
    if (character < FOR_7F)
        return character % FOR_00;
    return character < FOR_AD ? 0x7F + character - FOR_7F : 0xAD;
}

ByteAlphabet byte_alphabet_of(uint8_t byte)
{
    ByteAlphabet letter = {0};
    utf8proc_encode_char(character_of(byte), (uint8_t *)letter.text);
    return letter;
}

bool byte_alphabet_read(uint8_t *bytes, size_t *size, Bytes name)
{
    const uint8_t *text = name.data;
    *size = 0;
    for (size_t at = 0; at < name.size; at++) {
        int character = text[at];
        if (character >= 0xE0)
            return false;
        if (character >= 0x80)
            character = (character & 0x1F) << 6 | (text[++at] & 0x3F);
        if (character_of(byte_of(character)) != character)
            return false;
        bytes[(*size)++] = byte_of(character);
    }
    return true;
}
