/* Growable arrays: a pointer and a capacity, both zero at first. The owner frees the pointer. */
#pragma once

#include "base/error.h"

/* Gives `*items` room for `count`, keeping what it holds. */
bool reserve_grow(void *items, size_t *capacity, size_t count, size_t item_bytes, Error *err);

#define RESERVE(items, capacity, count, err) \
    ((size_t)(count) <= (capacity) ||        \
     reserve_grow(&(items), &(capacity), count, sizeof *(items), err))
