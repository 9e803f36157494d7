/* What deserves the user's attention but stops nothing. Any layer collects; cli prints. */
#pragma once

#include "base/arena.h"

typedef struct Warnings {
    Arena *arena;
    const char **texts;
    int count;
} Warnings;

#define warnings_add(warnings, ...)                                       \
    ARENA_APPEND((warnings)->arena, (warnings)->texts, (warnings)->count, \
                 arena_format((warnings)->arena, __VA_ARGS__))
