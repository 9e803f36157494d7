#pragma once

#include "base/files.h"

bool bytes_start_with(Bytes bytes, const char *prefix);

/* The text after its byte-order mark, if it has one. */
Bytes utf8_without_mark(Bytes text);

/* How many of the first bytes are whole, well-formed characters. */
size_t utf8_valid_bytes(Bytes text);

/* Whether valid text has nothing but Unicode's white space. */
bool utf8_is_blank(Bytes text);
