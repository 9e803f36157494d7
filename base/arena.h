/* Memory that is freed all at once. An arena holds descriptions (settings, graphs, names), whose
 * size the stated limits bound, so running out ends the process. Tensors and data sets are
 * allocated elsewhere, and may fail. One thread uses an arena at a time. */
#pragma once

#include "base/common.h"

/* A zeroed Arena is empty and ready. */
typedef struct Arena {
    struct ArenaBlock *newest;
} Arena;

/* Zeroed, and aligned for any scalar. */
void *arena_allocate(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *source, size_t bytes) __attribute__((returns_nonnull));
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* Returns `items`, or a larger copy, with room after the `count` that it holds. The array must have
 * grown from empty by this function alone. */
void *arena_grow(Arena *arena, void *items, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
void arena_free(Arena *arena);

/* A local arena that is freed when its scope ends, as Jansson's json_auto_t is. */
#define ScratchArena __attribute__((cleanup(arena_free))) Arena

#define ARENA_NEW(arena, Type, count) ((Type *)arena_allocate(arena, sizeof(Type) * (count)))

#define ARENA_APPEND(arena, items, count, item)                     \
    do {                                                            \
        (items) = arena_grow(arena, items, count, sizeof *(items)); \
        (items)[count] = (item);                                    \
        (count)++;                                                  \
    } while (0)
