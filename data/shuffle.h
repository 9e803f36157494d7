/* A random order of things that needs no table: any position of it is computed on its own. */
#pragma once

#include "base/random.h"

typedef struct Shuffle {
    uint64_t seed;
    Purpose purpose;
    uint32_t epoch;
    int64_t count; /* from 1 to 2^31 */
} Shuffle;

/* The thing at `position`. Both are below the count. */
int64_t shuffle_at(Shuffle shuffle, int64_t position);
/* The reverse. */
int64_t shuffle_position_of(Shuffle shuffle, int64_t thing);
