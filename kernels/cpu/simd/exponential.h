/* Vectorized polynomials and exp. They interleave several vectors, step by step, to hide the
 * latency of the dependent FMAs. */
#pragma once

#include "kernels/cpu/simd/vector.h"

/* The most vectors that they take. */
enum { INTERLEAVE = 4 };

/* In place. The coefficients start at the highest power. */
INLINE void polynomials(Vector x[], int vectors, const float *coefficients, int count)
{
    Vector sums[INTERLEAVE];
    UNROLL
    for (int i = 0; i < count; i++) {
        Vector coefficient = vector_of(coefficients[i]);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = i ? vector_multiply_add(sums[v], x[v], coefficient) : coefficient;
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        x[v] = sums[v];
}

/* In place, e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Zero where it would be denormal. */
INLINE void exponentials(Vector x[], int vectors)
{
    const float rounder = 0x1.8p23F + 127; /* adding it leaves 2^n's exponent in the lowest bits */
    const float ln2_high = 0x1.62e4p-1F;   /* short, so that n times it is exact */
    const float ln2_low = (float)(M_LN2 - ln2_high);
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    1.0F / 2,   1,          1};
    Vector rounded[INTERLEAVE];
    Vector r[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++)
        rounded[v] = vector_multiply_add(x[v], vector_of((float)M_LOG2E), vector_of(rounder));
    UNROLL
    for (int v = 0; v < vectors; v++)
        r[v] = vector_multiply_add(rounded[v] - rounder, vector_of(-ln2_high), x[v]);
    UNROLL
    for (int v = 0; v < vectors; v++)
        r[v] = vector_multiply_add(rounded[v] - rounder, vector_of(-ln2_low), r[v]);
    polynomials(r, vectors, taylor, COUNT_OF(taylor));
    UNROLL
    for (int v = 0; v < vectors; v++)
        x[v] = vector_where(~(x[v] < -87), r[v] * (Vector)((Words)rounded[v] << 23));
}

INLINE Vector exponential(Vector x)
{
    exponentials(&x, 1);
    return x;
}
