/* The element types of the stand-ins for cuBLASLt and cuDNN, and their rounding. */
#pragma once

#include "base/half.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef enum Element { FP32, BF16, FP16 } Element;

/* Of the fraction. */
enum { FLOAT_BITS = 23, TF32_BITS = 10, BF16_BITS = 7, FP16_BITS = 10 };

/* The first compute capability that has bf16 and tf32. */
enum { AMPERE = 80 };

static inline size_t element_bytes(Element element)
{
    return element == FP32 ? sizeof(float) : sizeof(uint16_t);
}

static inline int element_bits(Element element)
{
    return element == BF16 ? BF16_BITS : element == FP16 ? FP16_BITS : FLOAT_BITS;
}

/* To `bits` of fraction, and to nearest even. */
static inline float element_round(float value, int bits)
{
    if (bits == FLOAT_BITS)
        return value;
    if (isnan(value))
        return NAN;
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    uint32_t unit = 1U << (FLOAT_BITS - bits);
    word = (word + unit / 2 - !(word & unit)) & ~(unit - 1);
    memcpy(&value, &word, sizeof word);
    return value;
}

/* What an element keeps of a value. fp16 has a smaller range as well as fewer bits. */
static inline float element_stored(float value, Element element)
{
    return element == FP16 ? half_to_float(float_to_half(value))
                           : element_round(value, element_bits(element));
}

static inline float element_read(const void *array, Element element, int64_t index)
{
    if (element == FP32)
        return ((const float *)array)[index];
    uint16_t bits = ((const uint16_t *)array)[index];
    return element == FP16 ? half_to_float(bits) : bf16_to_float(bits);
}

static inline void element_write(void *array, Element element, int64_t index, float value)
{
    if (element == FP32)
        ((float *)array)[index] = value;
    else
        ((uint16_t *)array)[index] = element == FP16 ? float_to_half(value) : float_to_bf16(value);
}
