/* Packs the operands of matrix_multiply, as floats or as pairs of bf16 (the VNNI layout that
 * vdpbf16ps takes). A pair is two neighbours along the depth K, with the earlier in its low half,
 * in the place of one float. An odd depth ends with a zero.
 *
 * A packed matrix is KN, [packed depth, count], or NK, [count, packed depth]. */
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
INLINE Vector pairs_of_neighbours(Vector first, Vector second)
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
INLINE Vector pairs_load_strided(TypedPointer pointer, int64_t at, int64_t stride,
                                 int64_t remaining)
{
    if (!pointer.bf16)
        return pairs_of(typed_load(pointer, at, remaining),
                        typed_load(pointer, at + stride, remaining));
    return (Vector)((Words)shorts_load((const uint16_t *)pointer.data + at, remaining) |
                    (Words)typed_load(pointer, at + stride, remaining));
}

/* Up to 2 * LANES consecutive elements. */
INLINE Vector pairs_load_contiguous(TypedPointer pointer, int64_t at, int64_t remaining)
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

#define pack_kn PER_ISA(pack_kn)
#define pack_nk PER_ISA(pack_nk)
#define pack_transposed PER_ISA(pack_transposed)

/* These take f32 or bf16, and `pairs` only with NATIVE_BF16. They write whole vectors, with zeros
 * past the end of a row, so the stride of `to` must leave room for them. */

/* From [depth, count] to [packed depth, count]. */
void pack_kn(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);

/* From [count, depth] to [count, packed depth]. */
void pack_nk(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);

/* From [count, depth] to [packed depth, count]. */
void pack_transposed(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs);
