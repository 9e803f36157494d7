/* A TIFF file in memory, and how its first page stores pixels. */
#pragma once

#include "data/image/codec.h"

#include <tiffio.h>

typedef struct TiffDecoder {
    TIFF *tiff;
    Bytes file;
    toff_t position;
    char cause[256]; /* the first complaint since it was cleared */

    ImageSize size;
    ImageSize block; /* a strip or a tile */
    uint16_t bits, samples, photometric;
    bool is_planar, is_premultiplied;
    PixelFormat format; /* of the raster that it gives */
    uint16_t *palette[3];
} TiffDecoder;

/* Sets `size`, `bits` and `format.wide`. A thread has one open at a time, and it is to be closed
 * even if this fails. */
bool tiff_open(TiffDecoder *decoder, Bytes file, Error *err);
void tiff_close(TiffDecoder *decoder);
#define ScopedTiff __attribute__((cleanup(tiff_close))) TiffDecoder

/* Sets the rest. */
bool tiff_read_layout(TiffDecoder *decoder, Error *err);

/* Refuses a stack of pictures. The decoder is of no use afterwards. */
bool tiff_check_one_picture(TiffDecoder *decoder, Error *err);

/* Follows a failure of libtiff's. */
bool tiff_refuse_damage(const TiffDecoder *decoder, Error *err);
