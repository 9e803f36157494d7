/* What the host and the kernels agree on for every launch. */
#pragma once

#include "base/shape.h"

/* Every launch is a one-dimensional grid of blocks of this size. */
enum { WARP_THREADS = 32, BLOCK_THREADS = 256, BLOCK_WARPS = BLOCK_THREADS / WARP_THREADS };

/* A thread loads and stores a vector of consecutive elements at a time: 16 bytes, or else one
 * element. */
enum { VECTOR_BYTES = 16, F32_PER_VECTOR = VECTOR_BYTES / 4, HALVES_PER_VECTOR = VECTOR_BYTES / 2 };

/* One Philox block decides this many elements of a dropout mask. */
enum { DRAW_ELEMENTS = 8 };

/* Selects one of the six variants of a VECTOR_KERNEL. */
typedef struct VectorFormat {
    DataType type; /* f32, bf16 or f16 */
    uint32_t width;
} VectorFormat;

PORTABLE VectorFormat vector_format(DataType type, int64_t row_elements)
{
    uint32_t wide = type_is_low_precision(type) ? HALVES_PER_VECTOR : F32_PER_VECTOR;
    VectorFormat format = {type, row_elements % wide == 0 ? wide : 1};
    return format;
}

PORTABLE int64_t blocks_for(int64_t threads)
{
    return divide_up(threads, BLOCK_THREADS);
}

PORTABLE int64_t blocks_for_warps(int64_t warps)
{
    return divide_up(warps, BLOCK_WARPS);
}
