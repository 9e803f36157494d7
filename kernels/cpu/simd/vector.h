/* The SIMD type that our kernels are written in. They are compiled once per instruction set, which
 * other files know by target.h's LANES and NATIVE_BF16. Arithmetic and comparisons are the
 * compiler's own operators.
 *
 * There is no scalar tail: a load or store takes the number of elements that remain, and touches
 * only those. The other lanes load as zeros. */
#pragma once

#include "kernels/cpu/simd/target.h"

#include <math.h>

#if defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef Vector Unaligned __attribute__((aligned(4)));
/* A comparison gives all ones in the lanes where it holds. */
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));
typedef uint16_t Shorts __attribute__((vector_size(2 * LANES), aligned(2)));
/* A double for each lane, for long sums. */
typedef struct Totals {
    double lane[LANES];
} Totals;

/* For a loop under `omp simd`: clang vectorises none that subscripts a vector. */
#define LANE(vector, i) ((float *)&(vector))[i]

#define CONVERT(Type, vector) __builtin_convertvector(vector, Type)

INLINE Vector vector_of(float value)
{
    return value - (Vector){0};
}

INLINE Integers integers_of(int32_t value)
{
    return value + (Integers){0};
}

INLINE Integers lane_numbers(void)
{
    Integers numbers = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

INLINE Integers first_lanes(int64_t count)
{
    return lane_numbers() < (int32_t)smaller(count, LANES);
}

INLINE Integers integers_select(Integers condition, Integers yes, Integers no)
{
    return (condition & yes) | (~condition & no);
}

INLINE Vector vector_select(Integers condition, Vector yes, Vector no)
{
    return (Vector)integers_select(condition, (Integers)yes, (Integers)no);
}

INLINE Vector vector_where(Integers condition, Vector value)
{
    return (Vector)(condition & (Integers)value);
}

/* Zeros the lanes past the elements that remain. */
INLINE Vector vector_first(Vector value, int64_t remaining)
{
    return remaining < LANES ? vector_where(first_lanes(remaining), value) : value;
}

INLINE Integers vector_is_nan(Vector value)
{
    return value != value; // NOLINT(misc-redundant-expression): NaN
}

#if LANES == 16

INLINE Vector vector_fma(Vector a, Vector b, Vector c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Vector vector_max(Vector a, Vector b)
{
    return _mm512_max_ps(a, b);
}

INLINE Vector vector_min(Vector a, Vector b)
{
    return _mm512_min_ps(a, b);
}

INLINE Longs longs_multiply(Longs a, uint32_t b)
{
    return (Longs)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(b));
}

INLINE void longs_zip(Longs zipped[2], Longs a, Longs b)
{
    zipped[0] = (Longs)_mm512_unpacklo_epi64((__m512i)a, (__m512i)b);
    zipped[1] = (Longs)_mm512_unpackhi_epi64((__m512i)a, (__m512i)b);
}

INLINE Integers integers_of_shorts(Shorts value)
{
    return (Integers)_mm512_cvtepu16_epi32((__m256i)value);
}

/* On Zen, a masked load has a false dependency on its destination, which can serialize a loop. */
INLINE Integers shorts_load(const uint16_t *from, int64_t remaining)
{
    if (__builtin_expect(remaining >= LANES, 1))
        return integers_of_shorts(*(const Shorts *)from);
    __mmask16 mask = (__mmask16)((1U << smaller(remaining, LANES)) - 1);
    return (Integers)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from));
}

INLINE void shorts_store(uint16_t *to, Integers value, int64_t remaining)
{
    __mmask16 mask = (__mmask16)((1U << smaller(remaining, LANES)) - 1);
    _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16((__m512i)value));
}

INLINE Vector load_part(const float *from, int64_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void store_part(float *to, Vector value, int64_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
}

/* Of each 16 bytes of a and b: the first, or with `high` the second, halves' lanes in turn. */
INLINE Vector zip_lanes(Vector a, Vector b, bool high)
{
    return high ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
}

/* The even, or the odd, pieces of 16 bytes of a and then of b. */
INLINE Vector unzip_pieces(Vector a, Vector b, bool odd)
{
    return odd ? _mm512_shuffle_f32x4(a, b, 0xdd) : _mm512_shuffle_f32x4(a, b, 0x88);
}

#elif LANES == 8

INLINE Vector vector_fma(Vector a, Vector b, Vector c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Vector vector_max(Vector a, Vector b)
{
    return _mm256_max_ps(a, b);
}

INLINE Vector vector_min(Vector a, Vector b)
{
    return _mm256_min_ps(a, b);
}

INLINE Longs longs_multiply(Longs a, uint32_t b)
{
    return (Longs)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(b));
}

INLINE void longs_zip(Longs zipped[2], Longs a, Longs b)
{
    zipped[0] = (Longs)_mm256_unpacklo_epi64((__m256i)a, (__m256i)b);
    zipped[1] = (Longs)_mm256_unpackhi_epi64((__m256i)a, (__m256i)b);
}

INLINE Integers integers_of_shorts(Shorts value)
{
    return (Integers)_mm256_cvtepu16_epi32((__m128i)value);
}

INLINE Shorts shorts_of_integers(Integers value)
{
    return (Shorts)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
}

INLINE Vector load_part(const float *from, int64_t count)
{
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}

INLINE void store_part(float *to, Vector value, int64_t count)
{
    _mm256_maskstore_ps(to, (__m256i)first_lanes(count), value);
}

INLINE Vector zip_lanes(Vector a, Vector b, bool high)
{
    return high ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
}

INLINE Vector unzip_pieces(Vector a, Vector b, bool odd)
{
    return odd ? _mm256_permute2f128_ps(a, b, 0x31) : _mm256_permute2f128_ps(a, b, 0x20);
}

#else

/* a * b + c without rounding the product. */
INLINE Vector vector_fma(Vector a, Vector b, Vector c)
{
#if defined(__FMA__)
    return _mm_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    /* The product is exact as a double. The sum is rounded twice, so it can differ from an FMA. */
    typedef double Wide __attribute__((vector_size(8 * LANES)));
    return CONVERT(Vector, CONVERT(Wide, a) * CONVERT(Wide, b) + CONVERT(Wide, c));
#endif
}

/* b where either is a NaN. */
INLINE Vector vector_max(Vector a, Vector b)
{
    return vector_select(a > b, a, b);
}

INLINE Vector vector_min(Vector a, Vector b)
{
    return vector_select(a < b, a, b);
}

/* The low half of each lane, times b. */
INLINE Longs longs_multiply(Longs a, uint32_t b)
{
    return (Longs){(a[0] & UINT32_MAX) * b, (a[1] & UINT32_MAX) * b};
}

/* The even lanes of a and b in turn, and then the odd ones. */
INLINE void longs_zip(Longs zipped[2], Longs a, Longs b)
{
    zipped[0] = (Longs){a[0], b[0]};
    zipped[1] = (Longs){a[1], b[1]};
}

INLINE Integers integers_of_shorts(Shorts value)
{
    return CONVERT(Integers, value);
}

INLINE Shorts shorts_of_integers(Integers value)
{
    return CONVERT(Shorts, value);
}

INLINE Vector load_part(const float *from, int64_t count)
{
    Vector value = {0};
    for (int i = 0; i < count; i++)
        value[i] = from[i];
    return value;
}

INLINE void store_part(float *to, Vector value, int64_t count)
{
    for (int i = 0; i < count; i++)
        to[i] = value[i];
}

INLINE Vector zip_lanes(Vector a, Vector b, bool high)
{
    return high ? (Vector){a[2], b[2], a[3], b[3]} : (Vector){a[0], b[0], a[1], b[1]};
}

INLINE Vector unzip_pieces(Vector a, Vector b, bool odd)
{
    return odd ? b : a;
}

#endif

#if LANES < 16

/* Only AVX-512 has masks for 16-bit lanes. */
INLINE Integers shorts_load(const uint16_t *from, int64_t remaining)
{
    if (__builtin_expect(remaining >= LANES, 1))
        return integers_of_shorts(*(const Shorts *)from);
    Shorts part = {0};
    memcpy(&part, from, remaining * sizeof *from);
    return integers_of_shorts(part);
}

INLINE void shorts_store(uint16_t *to, Integers value, int64_t remaining)
{
    if (__builtin_expect(remaining >= LANES, 1)) {
        *(Shorts *)to = shorts_of_integers(value);
    } else {
        Shorts part = shorts_of_integers(value);
        memcpy(to, &part, remaining * sizeof *to);
    }
}

#endif

/* a * b + c in the fastest way, for sums of products. */
INLINE Vector vector_multiply_add(Vector a, Vector b, Vector c)
{
#if defined(__FMA__) || defined(__aarch64__)
    return vector_fma(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE Vector vector_load(const float *from, int64_t remaining)
{
    if (__builtin_expect(remaining < LANES, 0))
        return load_part(from, remaining);
    return *(const Unaligned *)from;
}

INLINE void vector_store(float *to, Vector value, int64_t remaining)
{
    if (__builtin_expect(remaining < LANES, 0))
        store_part(to, value, remaining);
    else
        *(Unaligned *)to = value;
}

/* 0 where the value is at or past a bound, and otherwise 1. */
INLINE Vector vector_is_between(Vector value, float low, float high)
{
#if LANES == 16
    __mmask16 above = _mm512_cmp_ps_mask(value, vector_of(low), _CMP_NLE_UQ);
    return _mm512_maskz_mov_ps(_mm512_mask_cmp_ps_mask(above, value, vector_of(high), _CMP_NGE_UQ),
                               vector_of(1));
#else
    return vector_where(~((value <= low) | (value >= high)), vector_of(1));
#endif
}

/* A non-temporal store, where a vector fills a cache line. vector_stream_fence must follow the
 * last. */
INLINE void vector_stream(float *to, Vector value)
{
#if LANES == 16
    _mm512_stream_ps(to, value);
#else
    vector_store(to, value, LANES);
#endif
}

INLINE void vector_stream_fence(void)
{
#if LANES == 16
    _mm_sfence();
#endif
}

/* Compilers turn these loops into one widening load, or a few shuffles and a store. */
INLINE Integers bytes_load(const uint8_t *from, int64_t remaining)
{
    Integers value = {0};
    if (__builtin_expect(remaining < LANES, 0)) {
        for (int i = 0; i < remaining; i++)
            value[i] = from[i];
        return value;
    }
    Integers whole = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        whole[i] = from[i];
    return whole;
}

INLINE void bytes_store(uint8_t *to, Integers value, int64_t remaining)
{
#if LANES == 16
    __m128i narrow = _mm512_cvtepi32_epi8((__m512i)value);
#else
    typedef uint8_t Octets __attribute__((vector_size(LANES)));
    Octets narrow = CONVERT(Octets, CONVERT(Shorts, value));
#endif
    if (__builtin_expect(remaining < LANES, 0)) {
        for (int i = 0; i < remaining; i++)
            to[i] = (uint8_t)value[i];
    } else {
        memcpy(to, &narrow, LANES);
    }
}

/* Transposes LANES by LANES floats in registers: first within blocks of four by four, then the
 * blocks. */
INLINE void vectors_transpose(Vector rows[LANES])
{
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        Vector *four = rows + i;
        Vector even[2] = {zip_lanes(four[0], four[2], false), zip_lanes(four[0], four[2], true)};
        Vector odd[2] = {zip_lanes(four[1], four[3], false), zip_lanes(four[1], four[3], true)};
        UNROLL
        for (int j = 0; j < 4; j++)
            four[j] = zip_lanes(even[j / 2], odd[j / 2], j % 2);
    }
    UNROLL
    for (int stage = 1; stage <= LANES / 8; stage++) {
        const int step = 4 * stage;
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (i & step)
                continue;
            Vector first = rows[i];
            rows[i] = unzip_pieces(first, rows[i + step], false);
            rows[i + step] = unzip_pieces(first, rows[i + step], true);
        }
    }
}

INLINE Vector vector_sqrt(Vector value)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        value[i] = sqrtf(value[i]);
    return value;
}

INLINE void totals_add(Totals *totals, Vector value)
{
    for (int i = 0; i < LANES; i++)
        totals->lane[i] += value[i];
}

INLINE Vector totals_round(const Totals *totals)
{
    Vector value = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        value[i] = (float)totals->lane[i];
    return value;
}
