#pragma once

#include "base/files.h"

/* How many of the first bytes are whole, well-formed characters. */
size_t utf8_valid_bytes(Bytes text);

/* Whether valid text has nothing but Unicode's white space. */
bool utf8_is_blank(Bytes text);
