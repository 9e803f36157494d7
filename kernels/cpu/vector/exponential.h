#pragma once

#include "kernels/cpu/vector/vector.h"

/* The coefficients start at the highest power. */
INLINE Vector polynomial(Vector x, const float *coefficients, int count)
{
    Vector sum = vector_of(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vector_multiply_add(sum, x, vector_of(coefficients[i]));
    return sum;
}

/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Zero where it would be denormal. */
INLINE Vector exponential(Vector x)
{
    const float rounder = 0x1.8p23F;     /* adding it leaves a whole number in the lowest bits */
    const float ln2_high = 0x1.62e4p-1F; /* short, so that n times it is exact */
    const float ln2_low = (float)(M_LN2 - ln2_high);
    Vector rounded = vector_multiply_add(x, vector_of((float)M_LOG2E), vector_of(rounder));
    Vector n = rounded - rounder;
    Vector r = x - n * ln2_high - n * ln2_low;
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                   1.0F / 6,    1.0F / 2,   1,          1};
    Vector power = (Vector)((((Words)rounded + 127) & 0xff) << 23);
    return vector_where(~(x < -87), polynomial(r, taylor, COUNT_OF(taylor)) * power);
}
