/* Deals out scratch memory. With a NULL base it only counts, so that one function both sizes a
 * kernel's scratch and lays it out. */
#pragma once

#include "kernels/backend.h"

typedef struct Scratch {
    char *base;
    int64_t bytes;
} Scratch;

static inline void *scratch_take(Scratch *scratch, int64_t bytes)
{
    char *part = scratch->base ? scratch->base + scratch->bytes : NULL;
    scratch->bytes += round_up(bytes, TENSOR_ALIGNMENT);
    return part;
}

#define SCRATCH_NEW(scratch, Type, count) \
    ((Type *)scratch_take(scratch, (int64_t)sizeof(Type) * (count)))
