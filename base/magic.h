/* Telling a file's kind by its first bytes. */
#pragma once

#include "base/os/files.h"

#include <string.h>

/* A string literal, which may hold zeros. */
#define MAGIC(literal) ((Bytes){literal, sizeof(literal) - 1})

static inline bool bytes_hold_at(Bytes bytes, size_t offset, Bytes magic)
{
    return bytes.size >= offset + magic.size &&
           memcmp((const char *)bytes.data + offset, magic.data, magic.size) == 0;
}

static inline bool bytes_start_with(Bytes bytes, const char *prefix)
{
    return bytes_hold_at(bytes, 0, (Bytes){prefix, strlen(prefix)});
}
