/* A vocabulary writes each byte as one visible character: itself where Latin-1 shows it, and else
 * the next from U+0100 on. */
#pragma once

#include "base/os/files.h"

enum { BYTE_VALUES = 256 };

/* In UTF-8. */
typedef struct ByteAlphabet {
    char text[3];
} ByteAlphabet;

ByteAlphabet byte_alphabet_of(uint8_t byte);

/* Writes at most `name.size` bytes. False if the name has a character that stands for none. */
bool byte_alphabet_read(uint8_t *bytes, size_t *size, Bytes name);
