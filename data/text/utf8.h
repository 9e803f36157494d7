#pragma once

#include "base/os/files.h"

/* Unicode's white space, for a class of a pattern. PCRE2's own \s would take U+180E. */
#define UTF8_SPACES "\\t-\\r\\x{85}\\p{Z}"

/* How many of the first bytes are whole, well-formed characters. */
size_t utf8_valid_bytes(Bytes text);

/* Of well-formed text: where the character that has byte `at` begins. */
size_t utf8_character_start(Bytes text, size_t at);

/* Of well-formed text: how many of the last bytes are white space. */
size_t utf8_trailing_spaces(Bytes text);

/* Unicode's White_Space property. */
bool utf8_is_space(int32_t character);

/* Whether the text is well formed, and has nothing but white space. */
bool utf8_is_blank(Bytes text);

/* Turns the bytes that are not UTF-8 into question marks, and returns `text`. */
char *utf8_mend(char *text);
