#include "base/arena.h"

#include "base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 64 * 1024 };

typedef struct ArenaBlock {
    struct ArenaBlock *older;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char bytes[];
} ArenaBlock;

void *arena_allocate(Arena *arena, size_t bytes)
{
    bytes = round_up((int64_t)bytes, alignof(max_align_t));
    ArenaBlock *block = arena->newest;
    if (!block || block->capacity - block->used < bytes) {
        size_t capacity = larger((int64_t)bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            memory_exhausted();
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *arena_copy(Arena *arena, const void *source, size_t bytes)
{
    void *copy = arena_allocate(arena, bytes);
    return bytes ? memcpy(copy, source, bytes) : copy;
}

char *arena_format(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, bytes);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t item_bytes)
{
    /* Capacities are powers of two, so the count alone says when the array is full. */
    if (count & (count - 1))
        return items;
    void *grown = arena_allocate(arena, (count ? 2 * count : 1) * item_bytes);
    return count ? memcpy(grown, items, count * item_bytes) : grown;
}

void arena_free(Arena *arena)
{
    while (arena->newest) {
        ArenaBlock *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
