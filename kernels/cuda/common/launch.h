/* What the host and the kernels agree on for every launch. */
#pragma once

#include "base/shape.h"

/* Every launch is a one-dimensional grid of blocks of this size. */
enum { WARP_THREADS = 32, BLOCK_THREADS = 256, BLOCK_WARPS = BLOCK_THREADS / WARP_THREADS };

/* A thread moves a pack of neighbouring elements at a time: 16 bytes of them, or else one. */
enum { PACK_BYTES = 16, WIDE = PACK_BYTES / 4, WIDE_BF16 = PACK_BYTES / 2 };

/* One call of the generator decides this many elements of a dropout. */
enum { DRAW_ELEMENTS = 8 };

/* Picks one of the four forms of a PACKED_KERNEL. */
typedef struct VectorFormat {
    DataType type; /* f32 or bf16 */
    uint32_t width;
} VectorFormat;

PORTABLE VectorFormat packing_choose(DataType type, int64_t row_elements)
{
    uint32_t wide = type == TYPE_BF16 ? WIDE_BF16 : WIDE;
    VectorFormat packing = {type, row_elements % wide == 0 ? wide : 1};
    return packing;
}

PORTABLE int64_t blocks_for(int64_t threads)
{
    return divide_up(threads, BLOCK_THREADS);
}

PORTABLE int64_t blocks_for_warps(int64_t warps)
{
    return divide_up(warps, BLOCK_WARPS);
}
