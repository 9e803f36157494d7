/* Loads and stores for activations and their gradients, which are f32 or bf16. The type costs one
 * predictable branch, or nothing where it is a constant. */
#pragma once

#include "kernels/cpu/simd/vector.h"

typedef struct TypedPointer {
    void *data; /* NULL where an optional tensor is absent */
    bool bf16;
} TypedPointer;

INLINE TypedPointer typed_of(const Tensor *tensor)
{
    return (TypedPointer){tensor->data, tensor->shape.type == TYPE_BF16};
}

INLINE TypedPointer typed_of_floats(float *data)
{
    return (TypedPointer){data, false};
}

/* The part that starts at element `at`. */
INLINE TypedPointer typed_from(TypedPointer pointer, int64_t at)
{
    return (TypedPointer){(char *)pointer.data + at * (pointer.bf16 ? 2 : 4), pointer.bf16};
}

/* To nearest even, in the low half of each lane. A NaN keeps its quiet bit and no more, since
 * rounding could carry its other bits into the sign. */
INLINE Integers round_to_bf16(Vector value)
{
    Words bits = (Words)value;
    Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return integers_select(vector_is_nan(value), integers_of(0x7fc0), (Integers)rounded);
}

/* What bf16_store keeps. */
INLINE Vector vector_as_bf16(Vector value)
{
#if NATIVE_BF16
    return (Vector)((Words)integers_of_shorts((Shorts)_mm512_cvtneps_pbh(value)) << 16);
#else
    return (Vector)((Words)round_to_bf16(value) << 16);
#endif
}

INLINE Vector typed_load(TypedPointer pointer, int64_t at, int64_t remaining)
{
    if (pointer.bf16)
        return (Vector)((Words)shorts_load((const uint16_t *)pointer.data + at, remaining) << 16);
    return vector_load((const float *)pointer.data + at, remaining);
}

INLINE void bf16_store(uint16_t *to, Vector value, int64_t remaining)
{
#if NATIVE_BF16
    Shorts rounded = (Shorts)_mm512_cvtneps_pbh(value);
    if (__builtin_expect(remaining < LANES, 0))
        _mm256_mask_storeu_epi16(to, (__mmask16)((1U << remaining) - 1), (__m256i)rounded);
    else
        *(Shorts *)to = rounded;
#else
    shorts_store(to, round_to_bf16(value), remaining);
#endif
}

INLINE void typed_store(TypedPointer pointer, int64_t at, Vector value, int64_t remaining)
{
    if (pointer.bf16)
        bf16_store((uint16_t *)pointer.data + at, value, remaining);
    else
        vector_store((float *)pointer.data + at, value, remaining);
}

/* Prefetches the cache line of element `at`, which need not exist. */
INLINE void typed_prefetch(TypedPointer pointer, int64_t at)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array
    __builtin_prefetch((const void *)((uintptr_t)pointer.data + at * (pointer.bf16 ? 2 : 4)));
}

INLINE void typed_prefetch_range(TypedPointer pointer, int64_t at, int64_t count)
{
    for (int64_t i = 0; i < count; i += pointer.bf16 ? 2 * LINE_FLOATS : LINE_FLOATS)
        typed_prefetch(pointer, at + i);
}

#define typed_copy_rows PER_ISA(typed_copy_rows)
/* The strides are in elements. */
void typed_copy_rows(TypedPointer to, int64_t to_stride, TypedPointer from, int64_t from_stride,
                     int64_t rows, int64_t columns);

static inline void typed_copy(TypedPointer to, TypedPointer from, int64_t count)
{
    typed_copy_rows(to, 0, from, 0, 1, count);
}
