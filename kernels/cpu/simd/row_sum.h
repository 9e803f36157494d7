/* A sum along a row, in an order that does not depend on the vector's width: element i goes to lane
 * i % 16, and the 16 lanes are folded in halves. A narrower vector holds some of those lanes. */
#pragma once

#include "kernels/cpu/simd/vector.h"

#define LINE_VECTORS (LINE_FLOATS / LANES)

typedef struct RowSum {
    double lane[LINE_FLOATS];
} RowSum;

INLINE double *row_sum_lanes(RowSum *sum, int64_t column)
{
    return sum->lane + (uint64_t)column % LINE_FLOATS / LANES * LANES;
}

/* `terms` starts at this column, or sums vectors that start multiples of 16 columns from it. */
INLINE void row_sum_add(RowSum *sum, int64_t column, Vector terms)
{
    double *lane = row_sum_lanes(sum, column);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        lane[i] += LANE(terms, i);
}

INLINE void row_sum_add_squares(RowSum *sum, int64_t column, Vector terms)
{
    double *lane = row_sum_lanes(sum, column);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        lane[i] += (double)LANE(terms, i) * LANE(terms, i);
}

INLINE double row_sum_total(RowSum sum)
{
    UNROLL
    for (int half = LINE_FLOATS / 2; half > 0; half /= 2) {
#pragma omp simd
        for (int i = 0; i < half; i++)
            sum.lane[i] += sum.lane[half + i];
    }
    return sum.lane[0];
}
