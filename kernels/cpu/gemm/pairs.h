/* Lays out the factors of matrix_multiply, as floats or as pairs of bf16. A pair takes the place of
 * a float, with the earlier in depth in its low half. An odd depth ends with a zero. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"

/* The depth that matrix_multiply sees. */
INLINE int64_t packed_depth(int64_t depth, bool pairs)
{
    return pairs ? (depth + 1) / 2 : depth;
}

/* Rounds both, and pairs them lane by lane. */
INLINE Vector pairs_of(Vector low, Vector high)
{
#if NATIVE_BF16
    Integers order = lane_numbers() * 0x10001 + (16 << 16);
    return (Vector)_mm512_permutexvar_epi16((__m512i)order,
                                            (__m512i)_mm512_cvtne2ps_pbh(high, low));
#else
    return (Vector)((Words)round_to_bf16(low) | (Words)round_to_bf16(high) << 16);
#endif
}

/* Rounds both, and pairs the neighbours in the first and then those in the second. */
INLINE Vector pairs_in_turn(Vector first, Vector second)
{
#if NATIVE_BF16
    return (Vector)_mm512_cvtne2ps_pbh(second, first);
#else
    uint16_t elements[2 * LANES];
    bf16_store(elements, first, LANES);
    bf16_store(elements + LANES, second, LANES);
    Vector pairs;
    memcpy(&pairs, elements, sizeof pairs);
    return pairs;
#endif
}

/* Pairs the elements from `at` with those `stride` further on. */
INLINE Vector pairs_load_down(TypedPointer pointer, int64_t at, int64_t stride, int64_t remaining)
{
    if (!pointer.bf16)
        return pairs_of(typed_load(pointer, at, remaining),
                        typed_load(pointer, at + stride, remaining));
    return (Vector)((Words)shorts_load((const uint16_t *)pointer.data + at, remaining) |
                    (Words)typed_load(pointer, at + stride, remaining));
}

/* Up to 2 * LANES consecutive elements. */
INLINE Vector pairs_load_along(TypedPointer pointer, int64_t at, int64_t remaining)
{
#if NATIVE_BF16
    if (pointer.bf16 && remaining >= 2 * LANES)
        return (Vector)_mm512_loadu_si512((const uint16_t *)pointer.data + at);
    if (pointer.bf16)
        return (Vector)_mm512_maskz_loadu_epi16((1U << remaining) - 1,
                                                (const uint16_t *)pointer.data + at);
    Vector high =
        remaining > LANES ? typed_load(pointer, at + LANES, remaining - LANES) : vector_of(0);
    return (Vector)_mm512_cvtne2ps_pbh(high, typed_load(pointer, at, remaining));
#else
    uint16_t elements[2 * LANES] = {0};
    typed_copy((TypedPointer){elements, true}, typed_from(pointer, at),
               smaller(remaining, 2 * LANES));
    Vector pairs;
    memcpy(&pairs, elements, sizeof pairs);
    return pairs;
#endif
}

/* sum + a * b, of floats or of pairs. */
INLINE Vector add_product(Vector sum, const float *a, Vector b, bool pairs)
{
#if NATIVE_BF16
    if (pairs) {
        int32_t pair;
        memcpy(&pair, a, sizeof pair);
        return _mm512_dpbf16_ps(sum, (__m512bh)integers_of(pair), (__m512bh)b);
    }
#endif
    (void)pairs;
    return vector_multiply_add(vector_of(*a), b, sum);
}

#define pack_down PER_ISA(pack_down)
#define pack_along PER_ISA(pack_along)
#define pack_turned PER_ISA(pack_turned)

/* These take f32 or bf16, and `pairs` only with NATIVE_BF16. They write whole vectors, with zeros
 * past the end of a row, so the stride of `to` must leave room for them. */

/* From [depth, count] to [packed depth, count]. */
void pack_down(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);

/* From [count, depth] to [count, packed depth]. */
void pack_along(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);

/* From [count, depth] to [packed depth, count]. */
void pack_turned(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);
