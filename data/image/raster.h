/* Rectangles of pixels in memory. */
#pragma once

#include "base/error.h"
#include "data/image/image.h"

typedef struct PixelFormat {
    int channels; /* grey, grey and alpha, RGB, or RGB and alpha */
    bool wide;    /* 16 bits a sample, in the host's byte order; else 8 */
    bool inks;    /* the four channels are instead CMYK, with 0 for full ink */
} PixelFormat;

/* Borrows its pixels. */
typedef struct Raster {
    uint8_t *data;
    int64_t stride; /* bytes from one row to the next */
    ImageSize size;
    PixelFormat format;
} Raster;

typedef struct PixelRect {
    Range rows, columns;
} PixelRect;

static inline int64_t pixel_bytes(PixelFormat format)
{
    return (int64_t)format.channels * (format.wide ? 2 : 1);
}

static inline uint8_t *raster_row(const Raster *raster, int64_t row)
{
    return raster->data + row * raster->stride;
}

static inline int32_t sample_load(const void *row, int64_t index, bool wide)
{
    return wide ? ((const uint16_t *)row)[index] : ((const uint8_t *)row)[index];
}

static inline void sample_store(void *row, int64_t index, int32_t value, bool wide)
{
    if (wide)
        ((uint16_t *)row)[index] = (uint16_t)value;
    else
        ((uint8_t *)row)[index] = (uint8_t)value;
}

/* For a loop that is written once and specialised by constant arguments. */
#define SPECIALISED static inline __attribute__((always_inline))

Raster raster_dense(void *data, ImageSize size, PixelFormat format);

/* A dense raster in `scratch`, with its pixels unset. */
bool raster_reserve(Raster *raster, ImageScratch *scratch, ImageSize size, PixelFormat format,
                    Error *err);

Raster raster_crop(const Raster *raster, PixelRect window);

/* The largest sample of a 16-bit raster. */
int32_t raster_peak(const Raster *raster);

/* Scales 16-bit samples of which the low `bit_depth` bits are in use up to the whole range. A few
 * larger ones, such as a sensor's hot pixels, become white; a picture of mostly such is refused. */
bool raster_fill_range(const Raster *raster, int bit_depth, Error *err);

void raster_transpose(const Raster *target, const Raster *source);

/* To grey or RGB of either depth. Colours are worked out at the source's depth. */
void raster_convert(const Raster *target, const Raster *source);
