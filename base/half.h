/* The 16-bit floats, which C17 lacks. These conversions have no branch, so that a loop over them
 * vectorizes, and they meet no denormal float, so that flushing those changes nothing. */
#pragma once

#include "base/shape.h"

#include <string.h>

#define HALF_MIN_NORMAL 0x1p-14F

static inline uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t select_bits(bool condition, uint32_t if_true, uint32_t if_false)
{
    uint32_t mask = -(uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

/* IEEE binary16 has 13 fraction bits fewer than a float, and an exponent bias of 15 for 127. Its
 * denormals count units of 2^-24. */
enum { HALF_DROPPED_BITS = 13, HALF_REBIAS = (127 - 15) << 23, HALF_INFINITY = 0x7c00 };
enum { FLOAT_INFINITY = 0x7f800000 };

static inline float half_to_float(uint16_t bits)
{
    int32_t magnitude = bits & 0x7fff;
    uint32_t normal = (magnitude << HALF_DROPPED_BITS) + HALF_REBIAS;
    uint32_t denormal = bits_of_float((float)magnitude * 0x1p-24F);
    uint32_t result = select_bits(magnitude < 0x400, denormal, normal);
    result |= select_bits(magnitude >= HALF_INFINITY, FLOAT_INFINITY, 0);
    return float_of_bits(result | (uint32_t)(bits & 0x8000) << 16);
}

/* Drops the last `count` bits, and rounds to nearest even. */
static inline uint32_t shift_rounding(uint32_t bits, int count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/* To nearest even, so that 65,520 and more become infinite. All NaNs become one. */
static inline uint16_t float_to_half(float value)
{
    int32_t magnitude = (int32_t)(bits_of_float(value) & 0x7fffffff);
    float size = float_of_bits(magnitude);
    uint32_t normal = shift_rounding(magnitude - HALF_REBIAS, HALF_DROPPED_BITS);
    /* The last bit of a float near 0.5 is worth 2^-24, so this sum rounds to a denormal. */
    uint32_t denormal = bits_of_float(size + 0.5F) - bits_of_float(0.5F);
    uint32_t result = select_bits(size < HALF_MIN_NORMAL, denormal, normal);
    result = select_bits(size >= 0x1p16F, HALF_INFINITY, result);
    result |= bits_of_float(value) >> 16 & 0x8000;
    return (uint16_t)select_bits(magnitude > FLOAT_INFINITY, 0x7e00, result);
}

/* A bf16 is the upper half of a float. */
static inline float bf16_to_float(uint16_t bits)
{
    return float_of_bits((uint32_t)bits << 16);
}

static inline uint16_t float_to_bf16(float value)
{
    uint32_t bits = bits_of_float(value);
    bool is_nan = (bits & 0x7fffffff) > FLOAT_INFINITY;
    return (uint16_t)select_bits(is_nan, 0x7fc0, shift_rounding(bits, 16));
}

/* The type is bf16 or f16. */
static inline float low_precision_to_float(DataType type, uint16_t bits)
{
    return type == TYPE_F16 ? half_to_float(bits) : bf16_to_float(bits);
}

static inline uint16_t float_to_low_precision(DataType type, float value)
{
    return type == TYPE_F16 ? float_to_half(value) : float_to_bf16(value);
}
