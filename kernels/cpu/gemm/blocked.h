/* GEMMs on a blocked layout, like nChw16c: [columns / LANES, rows, LANES]. Every stride in
 * the loops is then a constant, and there are no edges, which suits the shallow and narrow GEMMs of
 * 1x1 convolutions. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/simd/prefetch.h"

/* The register tile. A matrix has room for a multiple of BLOCKED_MR rows. */
enum { BLOCKED_MR = LANES == 16 ? 8 : 4, BLOCKED_NR_VECTORS = 3 };

/* Prefetches are spread evenly in time: all at once, they would queue and stall the loads. */
enum { BLOCKED_PREFETCH_DEPTH = 16 };

typedef struct BlockedMatrix {
    float *data;
    int64_t pitch; /* from one column block to the next, in floats */
} BlockedMatrix;

static inline BlockedMatrix blocked_new(Scratch *scratch, int64_t rows, int64_t columns)
{
    int64_t pitch = odd_lines(round_up(rows, BLOCKED_MR) * LANES);
    return (BlockedMatrix){SCRATCH_NEW(scratch, float, divide_up(columns, LANES) * pitch), pitch};
}

/* The part from a column that starts a block. A matrix without data stays so. */
INLINE BlockedMatrix blocked_from(BlockedMatrix matrix, int64_t column)
{
    return (BlockedMatrix){matrix.data ? matrix.data + column / LANES * matrix.pitch : NULL,
                           matrix.pitch};
}

/* The first column block. */
INLINE Matrix blocked_first(BlockedMatrix matrix)
{
    return (Matrix){matrix.data, LANES};
}

/* The width of the next panel: a full register tile, unless that would leave a single vector. */
static inline int64_t blocked_panel(int64_t columns)
{
    bool is_four = divide_up(columns, LANES) == BLOCKED_NR_VECTORS + 1;
    return is_four ? 2 * LANES : smaller(columns, BLOCKED_NR_VECTORS * LANES);
}

/* y [rows, columns] = a times b [depth, columns], where a is [rows, depth] or is transposed. With
 * `pairs` (see pairs.h) the depth counts pairs, and the column blocks of an `a` that is not
 * transposed are half as wide, so that they still hold one vector of channels. */
typedef struct BlockedGemm {
    BlockedMatrix y, a, b;
    int64_t rows, columns, depth;
    bool transposed, pairs;
    bool add;           /* to what y holds */
    Prefetch *prefetch; /* advances for each BLOCKED_PREFETCH_DEPTH of a register tile */
} BlockedGemm;

#define blocked_multiply PER_ISA(blocked_multiply)

void blocked_multiply(const BlockedGemm *gemm);
