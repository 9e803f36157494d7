#pragma once

#include <math.h>
#include <stdint.h>

/* IEEE binary16, which C17 lacks. */
static inline float half_to_float(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f;
    int fraction = bits & 0x3ff;
    float magnitude = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                      : exponent       ? ldexpf((float)(fraction | 0x400), exponent - 25)
                                       : ldexpf((float)fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}
