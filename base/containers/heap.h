/* A binary heap. A zeroed one is empty, and its owner frees `items`. */
#pragma once

#include "base/error.h"

typedef struct Priority {
    int64_t major, minor;
} Priority;

/* Gives the smallest first. */
typedef struct Heap {
    Priority *items;
    size_t count, capacity;
} Heap;

bool heap_push(Heap *heap, Priority item, Error *err);
Priority heap_pop(Heap *heap);
