/* A sum along a row, in an order that does not depend on the vector's width: element i goes to lane
 * i % 16, and the 16 lanes are folded in halves. A narrower vector holds some of those lanes. */
#pragma once

#include "kernels/cpu/simd/vector.h"

/* One register of 64-bit lanes, and as many floats. */
#define LONG_LANES (LANES / 2)
typedef double Doubles __attribute__((vector_size(8 * LONG_LANES)));
typedef float Floats __attribute__((vector_size(4 * LONG_LANES), aligned(4)));

#define LINE_VECTORS (LINE_FLOATS / LANES)
#define LINE_LONGS (LINE_FLOATS / LONG_LANES)

INLINE Doubles widen(Floats value)
{
#if LANES == 16
    return _mm512_cvtps_pd(value);
#else
    Doubles wide = {0};
    UNROLL
    for (int i = 0; i < LONG_LANES; i++)
        wide[i] = value[i];
    return wide;
#endif
}

typedef struct RowSum {
    Doubles part[LINE_LONGS];
} RowSum;

INLINE void row_sum_add_powers(RowSum *sum, int64_t column, Vector terms, bool squares)
{
    Doubles *part = sum->part + (uint64_t)column % LINE_FLOATS / LANES * 2;
    Floats halves[2];
    memcpy(halves, &terms, sizeof terms);
    UNROLL
    for (int i = 0; i < 2; i++)
        part[i] += squares ? widen(halves[i]) * widen(halves[i]) : widen(halves[i]);
}

/* `terms` starts at this column, or sums vectors that start multiples of 16 columns from it. */
INLINE void row_sum_add(RowSum *sum, int64_t column, Vector terms)
{
    row_sum_add_powers(sum, column, terms, false);
}

INLINE void row_sum_add_squares(RowSum *sum, int64_t column, Vector terms)
{
    row_sum_add_powers(sum, column, terms, true);
}

INLINE double row_sum_total(RowSum sum)
{
    UNROLL
    for (int half = LINE_LONGS / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            sum.part[i] += sum.part[half + i];
    }
    Doubles d = sum.part[0];
#if LANES == 16
    d += __builtin_shufflevector(d, d, 4, 5, 6, 7, 0, 1, 2, 3);
    d += __builtin_shufflevector(d, d, 2, 3, 0, 1, 6, 7, 4, 5);
#elif LANES == 8
    d += __builtin_shufflevector(d, d, 2, 3, 0, 1);
#endif
    return d[0] + d[1];
}
