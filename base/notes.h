/* What a job has decided by itself and the plan tells: how data was split, what was ignored, which
 * weights are new. Unlike a warning, a note asks nothing of the user. */
#pragma once

#include "base/arena.h"

typedef struct Note {
    const char *subject; /* one word, which heads its line in the plan: "split" */
    const char *text;
} Note;

typedef struct Notes {
    Arena *arena;
    Note *items;
    int count;
} Notes;

#define notes_add(notes, subject, ...)                           \
    ARENA_APPEND((notes)->arena, (notes)->items, (notes)->count, \
                 ((Note){subject, arena_format((notes)->arena, __VA_ARGS__)}))
