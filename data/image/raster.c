#include "data/image/raster.h"
#include "base/shape.h"

#include <stdlib.h>
#include <string.h>

bool scratch_reserve(ImageScratch *scratch, int64_t bytes, Error *err)
{
    if (bytes <= scratch->capacity)
        return true;
    free(scratch->data);
    /* The spare quarter keeps slowly rising sizes from allocating every time. */
    int64_t capacity = bytes + bytes / 4;
    scratch->data = malloc(capacity);
    scratch->capacity = scratch->data ? capacity : 0;
    return scratch->data || fail_memory(err, "no memory for a buffer of %s; lower data.workers",
                                        bytes_text(bytes).text);
}

Raster raster_dense(void *data, ImageSize size, PixelFormat format)
{
    return (Raster){data, size.width * pixel_bytes(format), size, format};
}

bool raster_reserve(Raster *raster, ImageScratch *scratch, ImageSize size, PixelFormat format,
                    Error *err)
{
    if (!scratch_reserve(scratch, size.height * size.width * pixel_bytes(format), err))
        return false;
    *raster = raster_dense(scratch->data, size, format);
    return true;
}

Raster raster_crop(const Raster *raster, PixelRect window)
{
    Raster part = *raster;
    part.data =
        raster_row(raster, window.rows.first) + window.columns.first * pixel_bytes(raster->format);
    part.size = (ImageSize){window.rows.count, window.columns.count};
    return part;
}

int32_t raster_peak(const Raster *raster)
{
    int64_t count = raster->size.width * raster->format.channels;
    uint16_t peak = 0;
    for (int64_t y = 0; y < raster->size.height; y++) {
        const uint16_t *row = (const uint16_t *)raster_row(raster, y);
#pragma omp simd reduction(max : peak)
        for (int64_t i = 0; i < count; i++)
            peak = row[i] > peak ? row[i] : peak;
    }
    return peak;
}

bool raster_fill_range(const Raster *raster, int bit_depth, Error *err)
{
    if (!raster->format.wide || bit_depth == FULL_BIT_DEPTH)
        return true;
    int32_t white = (1 << bit_depth) - 1;
    double scale = (double)UINT16_MAX / white;
    int64_t count = raster->size.width * raster->format.channels;
    int32_t clipped = 0;
    for (int64_t y = 0; y < raster->size.height; y++) {
        uint16_t *row = (uint16_t *)raster_row(raster, y);
#pragma omp simd reduction(+ : clipped)
        for (int64_t i = 0; i < count; i++) {
            int32_t value = (int32_t)(row[i] * scale + 0.5);
            clipped += value > UINT16_MAX;
            row[i] = (uint16_t)(value > UINT16_MAX ? UINT16_MAX : value);
        }
    }
    return clipped <= raster->size.height * count / 2 ||
           refuse(err,
                  "most of its pixels are above %d, which is white with a data.bit_depth of %d; "
                  "scale it as the training images are, or state a larger data.bit_depth",
                  white, bit_depth);
}

SPECIALISED void transpose(Raster target, Raster source, int64_t bytes)
{
    for (int64_t y = 0; y < target.size.height; y++)
        for (int64_t x = 0; x < target.size.width; x++)
            memcpy(raster_row(&target, y) + x * bytes, raster_row(&source, x) + y * bytes, bytes);
}

void raster_transpose(const Raster *target, const Raster *source)
{
    int64_t bytes = pixel_bytes(source->format);
    if (bytes == 3)
        transpose(*target, *source, 3);
    else
        transpose(*target, *source, bytes);
}

/* a * b / full, rounded. */
SPECIALISED uint32_t multiply_fractions(uint32_t a, uint32_t b, uint32_t full)
{
    return (a * b + full / 2) / full;
}

SPECIALISED uint32_t visible_sample(const void *row, int64_t x, int channel, PixelFormat format)
{
    int64_t first = x * format.channels;
    uint32_t value = sample_load(row, first + (format.channels < 3 ? 0 : channel), format.wide);
    if (format.channels % 2 == 1)
        return value;
    uint32_t full = format.wide ? UINT16_MAX : UINT8_MAX;
    uint32_t last = sample_load(row, first + format.channels - 1, format.wide);
    return format.inks ? multiply_fractions(value, last, full)
                       : full - multiply_fractions(full - value, last, full);
}

SPECIALISED void store_at_depth(void *row, int64_t index, uint32_t value, bool from_wide, bool wide)
{
    uint32_t deep = from_wide ? value : value * 257;
    sample_store(row, index, (int32_t)(wide ? deep : deep >> 8), wide);
}

SPECIALISED void convert(Raster target, Raster source, PixelFormat from)
{
    bool wide = target.format.wide;
    for (int64_t y = 0; y < target.size.height; y++) {
        const uint8_t *in = raster_row(&source, y);
        uint8_t *out = raster_row(&target, y);
        for (int64_t x = 0; x < target.size.width; x++) {
            uint32_t red = visible_sample(in, x, 0, from);
            uint32_t green = visible_sample(in, x, 1, from);
            uint32_t blue = visible_sample(in, x, 2, from);
            if (target.format.channels == 1) {
                /* ITU-R 601 luma, in Pillow's fixed point. */
                uint32_t grey = (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
                store_at_depth(out, x, grey, from.wide, wide);
            } else {
                store_at_depth(out, 3 * x, red, from.wide, wide);
                store_at_depth(out, 3 * x + 1, green, from.wide, wide);
                store_at_depth(out, 3 * x + 2, blue, from.wide, wide);
            }
        }
    }
}

void raster_convert(const Raster *target, const Raster *source)
{
    PixelFormat from = source->format;
    if (from.wide && from.channels == 1)
        convert(*target, *source, (PixelFormat){.channels = 1, .wide = true});
    else if (from.wide)
        convert(*target, *source, (PixelFormat){.channels = from.channels, .wide = true});
    else if (from.channels == 1)
        convert(*target, *source, (PixelFormat){.channels = 1});
    else if (from.channels == 3)
        convert(*target, *source, (PixelFormat){.channels = 3});
    else
        convert(*target, *source, (PixelFormat){.channels = from.channels, .inks = from.inks});
}
