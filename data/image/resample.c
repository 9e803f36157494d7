#include "data/image/resample.h"

#include <string.h>

enum { HALF = WEIGHT_ONE / 2, BLOCK = 256 };

SPECIALISED void store_sum(void *row, int64_t index, int32_t sum, bool wide)
{
    int32_t full = wide ? UINT16_MAX : UINT8_MAX;
    int32_t value = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    sample_store(row, index, value > full ? full : value, wide);
}

SPECIALISED void row_across(void *out, int64_t width, const void *in, Taps taps, int channels,
                            bool wide)
{
    for (int64_t x = 0; x < width; x++) {
        const int16_t *weights = taps.weights + x * taps.stride;
        int64_t first = taps.first[x];
        int32_t sums[3] = {HALF, HALF, HALF};
        for (int64_t t = 0; t < taps.count; t++) {
#pragma GCC unroll 3
            for (int c = 0; c < channels; c++)
                sums[c] += weights[t] * sample_load(in, (first + t) * channels + c, wide);
        }
#pragma GCC unroll 3
        for (int c = 0; c < channels; c++)
            store_sum(out, x * channels + c, sums[c], wide);
    }
}

void resample_across(const Raster *target, const Raster *source, const Taps *taps)
{
    bool grey = source->format.channels == 1;
    bool wide = source->format.wide;
    int64_t width = target->size.width;
    for (int64_t y = resample_across_avx2(target, source, taps); y < target->size.height; y++) {
        uint8_t *out = raster_row(target, y);
        const uint8_t *in = raster_row(source, y);
        if (grey && wide)
            row_across(out, width, in, *taps, 1, true);
        else if (grey)
            row_across(out, width, in, *taps, 1, false);
        else if (wide)
            row_across(out, width, in, *taps, 3, true);
        else
            row_across(out, width, in, *taps, 3, false);
    }
}

SPECIALISED void block_down(void *out, const Raster *source, const Taps *taps, int64_t y,
                            Range block, bool wide)
{
    int32_t sums[BLOCK];
#pragma omp simd
    for (int64_t i = 0; i < block.count; i++)
        sums[i] = HALF;
    for (int64_t t = 0; t < taps->count; t++) {
        const uint8_t *in = raster_row(source, taps->first[y] + t);
        int16_t weight = taps->weights[y * taps->stride + t];
#pragma omp simd
        for (int64_t i = 0; i < block.count; i++)
            sums[i] += weight * sample_load(in, block.first + i, wide);
    }
#pragma omp simd
    for (int64_t i = 0; i < block.count; i++)
        store_sum(out, block.first + i, sums[i], wide);
}

void resample_down(const Raster *target, const Raster *source, const Taps *taps)
{
    int64_t samples = target->size.width * target->format.channels;
    int64_t done = resample_down_avx2(target, source, taps);
    for (int64_t y = 0; y < target->size.height; y++)
        for (int64_t first = done; first < samples; first += BLOCK) {
            Range block = {first, smaller(BLOCK, samples - first)};
            if (source->format.wide)
                block_down(raster_row(target, y), source, taps, y, block, true);
            else
                block_down(raster_row(target, y), source, taps, y, block, false);
        }
}

void resample_floats(float *target, const float *source, int64_t length, const Taps *taps,
                     int64_t index)
{
    memset(target, 0, length * sizeof *target);
    for (int64_t t = 0; t < taps->count; t++) {
        float weight = (float)taps->weights[index * taps->stride + t] / WEIGHT_ONE;
        const float *values = source + (taps->first[index] + t) * length;
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            target[i] += weight * values[i];
    }
}
