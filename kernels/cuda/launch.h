/* What the host and the kernels agree on for every launch. */
#pragma once

#include "base/common.h"

/* Every launch is a one-dimensional grid of blocks of this size. */
enum { WARP_THREADS = 32, BLOCK_THREADS = 256, BLOCK_WARPS = BLOCK_THREADS / WARP_THREADS };

/* A thread moves a pack of `width` neighbouring elements at a time: WIDE, which makes 16 bytes of
 * floats, or else 1. */
enum { WIDE = 4 };

PORTABLE uint32_t pack_width(int64_t row_elements)
{
    return row_elements % WIDE == 0 ? WIDE : 1;
}

PORTABLE int64_t blocks_for(int64_t threads)
{
    return divide_up(threads, BLOCK_THREADS);
}
