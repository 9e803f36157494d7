/* Resampling around the instruction that multiplies pairs of 16-bit numbers and adds each
 * pair, which compilers do not find in these loops. */
#include "data/image/resample.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))

enum { ROWS_AT_ONCE = 4, SAMPLES_AT_ONCE = 32, LOAD_BYTES = 16 };

AVX2 SPECIALISED __m256i weight_pair(const int16_t *weights)
{
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

AVX2 SPECIALISED __m256i accumulate(__m256i sums, __m256i sample_pairs, __m256i weights)
{
    return _mm256_add_epi32(sums, _mm256_madd_epi16(sample_pairs, weights));
}

AVX2 SPECIALISED __m256i narrow(__m256i low, __m256i high)
{
    return _mm256_packs_epi32(_mm256_srai_epi32(low, WEIGHT_BITS),
                              _mm256_srai_epi32(high, WEIGHT_BITS));
}

/* Adds four RGB pixels of each of two rows, one row to each half of `sums`. */
AVX2 SPECIALISED __m256i accumulate_group(__m256i sums, const uint8_t *in, int64_t stride,
                                          const int16_t *weights)
{
    const __m256i front = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i back = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    __m256i pixels = _mm256_loadu2_m128i((const void *)(in + stride), (const void *)in);
    sums = accumulate(sums, _mm256_shuffle_epi8(pixels, front), weight_pair(weights));
    return accumulate(sums, _mm256_shuffle_epi8(pixels, back), weight_pair(weights + 2));
}

/* Output column x of four rows. Stores `bytes` of each pixel: 4 is quicker where the next pixel
 * will overwrite the extra one. */
AVX2 SPECIALISED void column_across(Raster target, Raster source, Taps taps, int64_t x, int bytes)
{
    const uint8_t *in = source.data + INT64_C(3) * taps.first[x];
    const int16_t *weights = taps.weights + x * taps.stride;
    __m256i upper = _mm256_set1_epi32(WEIGHT_ONE / 2);
    __m256i lower = upper;
    for (int64_t t = 0; t < taps.stride; t += TAP_GROUP) {
        upper = accumulate_group(upper, in + 3 * t, source.stride, weights + t);
        lower = accumulate_group(lower, in + 3 * t + 2 * source.stride, source.stride, weights + t);
    }
    __m256i words = narrow(upper, lower);
    __m256i packed = _mm256_packus_epi16(words, words);
    int32_t pixels[ROWS_AT_ONCE] = {
        _mm256_extract_epi32(packed, 0), _mm256_extract_epi32(packed, 4),
        _mm256_extract_epi32(packed, 1), _mm256_extract_epi32(packed, 5)};
#pragma GCC unroll 4
    for (int y = 0; y < ROWS_AT_ONCE; y++)
        memcpy(raster_row(&target, y) + 3 * x, &pixels[y], bytes);
}

AVX2 SPECIALISED __m128i two_groups(const uint8_t *in, int64_t stride)
{
    return _mm_unpacklo_epi64(_mm_loadu_si64(in), _mm_loadu_si64(in + stride));
}

/* Output column x of four rows of 16-bit grey. The instruction takes signed numbers, so samples go
 * down by 32768. The weights add up to one, so the result then goes up by as much. */
AVX2 SPECIALISED void wide_column_across(Raster target, Raster source, Taps taps, int64_t x)
{
    const __m256i sign = _mm256_set1_epi16(INT16_MIN);
    const uint8_t *in = source.data + INT64_C(2) * taps.first[x];
    const int16_t *weights = taps.weights + x * taps.stride;
    __m256i sums = _mm256_set1_epi32(WEIGHT_ONE / 4); /* two for each row */
    for (int64_t t = 0; t < taps.stride; t += TAP_GROUP) {
        __m256i samples =
            _mm256_set_m128i(two_groups(in + 2 * t + 2 * source.stride, source.stride),
                             two_groups(in + 2 * t, source.stride));
        sums = accumulate(sums, _mm256_xor_si256(samples, sign),
                          _mm256_broadcastq_epi64(_mm_loadu_si64(weights + t)));
    }
    sums = _mm256_hadd_epi32(sums, sums);
    __m256i words = _mm256_xor_si256(narrow(sums, sums), sign);
    int pixels[ROWS_AT_ONCE] = {_mm256_extract_epi16(words, 0), _mm256_extract_epi16(words, 1),
                                _mm256_extract_epi16(words, 8), _mm256_extract_epi16(words, 9)};
#pragma GCC unroll 4
    for (int y = 0; y < ROWS_AT_ONCE; y++)
        sample_store(raster_row(&target, y), x, pixels[y], true);
}

AVX2 static int64_t across(Raster target, Raster source, Taps taps)
{
    /* Loads run past the end of a row, so the last rows, with nothing after them, are left. */
    int64_t rows = target.size.height - divide_up(LOAD_BYTES, source.stride);
    int64_t done = 0;
    for (; done + ROWS_AT_ONCE <= rows; done += ROWS_AT_ONCE) {
        if (source.format.wide) {
            for (int64_t x = 0; x < target.size.width; x++)
                wide_column_across(target, source, taps, x);
        } else {
            for (int64_t x = 0; x < target.size.width - 1; x++)
                column_across(target, source, taps, x, 4);
            column_across(target, source, taps, target.size.width - 1, 3);
        }
        target.data = raster_row(&target, ROWS_AT_ONCE);
        source.data = raster_row(&source, ROWS_AT_ONCE);
    }
    return done;
}

AVX2 SPECIALISED __m256i block_down(const uint8_t *in, int64_t stride, const int16_t *weights,
                                    int64_t count)
{
    const __m256i zero = _mm256_setzero_si256();
    const __m256i half = _mm256_set1_epi32(WEIGHT_ONE / 2);
    __m256i sums[4] = {half, half, half, half};
    for (int64_t t = 0; t < count; t += 2) {
        /* An odd last row pairs with itself, under a weight from the padding. */
        __m256i above = _mm256_loadu_si256((const void *)(in + t * stride));
        __m256i below = _mm256_loadu_si256((const void *)(in + smaller(t + 1, count - 1) * stride));
        __m256i low = _mm256_unpacklo_epi8(above, below);
        __m256i high = _mm256_unpackhi_epi8(above, below);
        __m256i pair = weight_pair(weights + t);
        sums[0] = accumulate(sums[0], _mm256_unpacklo_epi8(low, zero), pair);
        sums[1] = accumulate(sums[1], _mm256_unpackhi_epi8(low, zero), pair);
        sums[2] = accumulate(sums[2], _mm256_unpacklo_epi8(high, zero), pair);
        sums[3] = accumulate(sums[3], _mm256_unpackhi_epi8(high, zero), pair);
    }
    return _mm256_packus_epi16(narrow(sums[0], sums[1]), narrow(sums[2], sums[3]));
}

AVX2 static int64_t down(Raster target, Raster source, Taps taps)
{
    int64_t samples = target.size.width * target.format.channels;
    int64_t done = samples - samples % SAMPLES_AT_ONCE;
    for (int64_t y = 0; y < target.size.height; y++) {
        const uint8_t *in = raster_row(&source, taps.first[y]);
        const int16_t *weights = taps.weights + y * taps.stride;
        for (int64_t i = 0; i < done; i += SAMPLES_AT_ONCE)
            _mm256_storeu_si256((void *)(raster_row(&target, y) + i),
                                block_down(in + i, source.stride, weights, taps.count));
    }
    return done;
}

int64_t resample_across_avx2(const Raster *target, const Raster *source, const Taps *taps)
{
    bool suits = source->format.channels == (source->format.wide ? 1 : 3);
    return suits && __builtin_cpu_supports("avx2") ? across(*target, *source, *taps) : 0;
}

int64_t resample_down_avx2(const Raster *target, const Raster *source, const Taps *taps)
{
    bool suits = !source->format.wide;
    return suits && __builtin_cpu_supports("avx2") ? down(*target, *source, *taps) : 0;
}

#endif
