/* Products of matrices that are cut into strips, one vector wide, whose rows follow each other.
 * Every step in the loops is then a constant, and there are no edges, which is what the shallow
 * and narrow products of 1x1 convolutions need. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/simd/prefetch.h"

/* A block in registers. A matrix has room for whole blocks of rows. */
enum { STRIP_ROWS = LANES == 16 ? 8 : 4, STRIP_VECTORS = 3 };

typedef struct Strips {
    float *data;
    int64_t pitch; /* in floats */
} Strips;

static inline Strips strips_new(Scratch *scratch, int64_t rows, int64_t columns)
{
    int64_t pitch = odd_lines(round_up(rows, STRIP_ROWS) * LANES);
    return (Strips){SCRATCH_NEW(scratch, float, divide_up(columns, LANES) * pitch), pitch};
}

/* From a column that starts a strip. Absent strips stay so. */
INLINE Strips strips_from(Strips strips, int64_t column)
{
    return (Strips){strips.data ? strips.data + column / LANES * strips.pitch : NULL, strips.pitch};
}

/* The first strip. */
INLINE Matrix strips_matrix(Strips strips)
{
    return (Matrix){strips.data, LANES};
}

/* How many of so many columns go together: a block's worth, unless that would leave one strip. */
static inline int64_t strips_panel(int64_t columns)
{
    bool is_four = divide_up(columns, LANES) == STRIP_VECTORS + 1;
    return is_four ? 2 * LANES : smaller(columns, STRIP_VECTORS * LANES);
}

/* y [rows, columns] = a times b [depth, columns], where a is [rows, depth] or is transposed. With
 * `pairs` (see pairs.h) the depth counts those, and a row of a strip of an `a` that is not
 * transposed is half as long, so that it still holds one vector of channels. */
typedef struct StripProduct {
    Strips y, a, b;
    int64_t rows, columns, depth;
    bool transposed, pairs;
    bool add;        /* to what y holds */
    Prefetch *fetch; /* once for each block */
} StripProduct;

#define strips_multiply PER_ISA(strips_multiply)

void strips_multiply(const StripProduct *product);
