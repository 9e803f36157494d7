/* TIFF. libtiff decompresses the strips or tiles that the window touches, and their samples are
 * interpreted here, since its own RGBA reader has only 8 bits. */
#include "data/image/tiff_file.h"

#include <string.h>

static bool read_header(ImageHeader *header, Bytes file, Error *err)
{
    ScopedTiff decoder;
    if (!tiff_open(&decoder, file, err))
        return false;
    *header = (ImageHeader){decoder.size, .is_wide = decoder.format.wide};
    TIFFGetField(decoder.tiff, TIFFTAG_ORIENTATION, &header->orientation);
    return tiff_check_one_picture(&decoder, err);
}

/* Samples of other depths than 8 and 16 bits are packed, highest bit first. */
static inline int32_t stored_sample(const uint8_t *row, int64_t index, int bits)
{
    if (bits % 8 == 0)
        return sample_load(row, index, bits == 16);
    int32_t value = 0;
    for (int64_t bit = index * bits; bit < (index + 1) * bits; bit++)
        value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

/* Copies some columns of a block's row into pixels, of which a plane is one channel. */
static void unpack_row(uint8_t *pixels, const uint8_t *row, Range columns, int plane,
                       const TiffDecoder *decoder)
{
    PixelFormat format = decoder->format;
    int bits = decoder->bits;
    int stored = decoder->is_planar ? 1 : decoder->samples;
    if (bits % 8 == 0 && stored == format.channels) {
        memcpy(pixels, row + columns.first * pixel_bytes(format),
               columns.count * pixel_bytes(format));
        return;
    }
    for (int64_t x = 0; x < columns.count; x++) {
        for (int c = 0; c < smaller(stored, format.channels); c++) {
            int32_t value = stored_sample(row, (columns.first + x) * stored + c, bits);
            if (decoder->palette[0]) {
                for (int colour = 0; colour < 3; colour++)
                    pixels[3 * x + colour] = decoder->palette[colour][value] >> 8;
                continue;
            }
            if (bits < 8)
                value = value * UINT8_MAX / ((1 << bits) - 1);
            sample_store(pixels, x * format.channels + plane + c, value, format.wide);
        }
    }
}

/* The part of `span` that lies in `length` positions from `start`. */
static Range overlap(Range span, int64_t start, int64_t length)
{
    int64_t first = larger(span.first, start);
    return (Range){first, smaller(span.first + span.count, start + length) - first};
}

typedef struct TiffBlock {
    int64_t top, left;
    int plane;
    uint8_t *bytes;
    int64_t row_bytes;
} TiffBlock;

static bool read_block(const Raster *raster, PixelRect window, TiffBlock block,
                       TiffDecoder *decoder, Error *err)
{
    TIFF *tiff = decoder->tiff;
    int64_t size = decoder->block.height * block.row_bytes;
    /* A codec may pass over damage, and what it leaves must not be an earlier image's. */
    memset(block.bytes, 0, size);
    decoder->cause[0] = '\0';
    tmsize_t got = TIFFIsTiled(tiff)
                       ? TIFFReadEncodedTile(
                             tiff, TIFFComputeTile(tiff, block.left, block.top, 0, block.plane),
                             block.bytes, size)
                       : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, block.top, block.plane),
                                              block.bytes, size);
    if (got < 0 || decoder->cause[0])
        return tiff_refuse_damage(decoder, err);
    Range rows = overlap(window.rows, block.top, decoder->block.height);
    Range columns = overlap(window.columns, block.left, decoder->block.width);
    int64_t indent = (columns.first - window.columns.first) * pixel_bytes(raster->format);
    columns.first -= block.left;
    for (int64_t y = rows.first; y < rows.first + rows.count; y++)
        unpack_row(raster_row(raster, y - window.rows.first) + indent,
                   block.bytes + (y - block.top) * block.row_bytes, columns, block.plane, decoder);
    return true;
}

/* Makes the samples mean what a PixelFormat says. `raster` is dense. */
static void interpret(const Raster *raster, const TiffDecoder *decoder)
{
    PixelFormat format = raster->format;
    bool inverts = format.inks || decoder->photometric == PHOTOMETRIC_MINISWHITE;
    if (!inverts && !decoder->is_premultiplied)
        return;
    int colours = format.inks ? 4 : format.channels - (format.channels % 2 == 0);
    int64_t full = format.wide ? (1 << decoder->bits) - 1 : UINT8_MAX;
    int64_t count = raster->size.height * raster->size.width * format.channels;
    for (int64_t pixel = 0; pixel < count; pixel += format.channels) {
        int64_t alpha = sample_load(raster->data, pixel + format.channels - 1, format.wide);
        for (int c = 0; c < colours; c++) {
            int64_t value = sample_load(raster->data, pixel + c, format.wide);
            if (decoder->is_premultiplied && alpha > 0)
                value = smaller(value * full / alpha, full);
            sample_store(raster->data, pixel + c, (int32_t)(inverts ? full - value : value),
                         format.wide);
        }
    }
}

static bool decode(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err)
{
    ScopedTiff decoder;
    if (!tiff_open(&decoder, file, err) || !tiff_read_layout(&decoder, err))
        return false;

    PixelRect window = request->window;
    ImageSize size = {window.rows.count, window.columns.count};
    ImageSize step = decoder.block;
    int64_t row_samples = step.width * (decoder.is_planar ? 1 : decoder.samples);
    TiffBlock block = {.row_bytes = divide_up(row_samples * decoder.bits, 8)};
    int64_t raster_bytes = round_up(size.height * size.width * pixel_bytes(decoder.format), 8);
    if (!scratch_reserve(scratch, raster_bytes + step.height * block.row_bytes, err))
        return false;
    *raster = raster_dense(scratch->data, size, decoder.format);
    block.bytes = raster->data + raster_bytes;

    int planes = decoder.is_planar && !decoder.palette[0] ? decoder.format.channels : 1;
    for (block.plane = 0; block.plane < planes; block.plane++)
        for (block.top = window.rows.first / step.height * step.height;
             block.top < window.rows.first + size.height; block.top += step.height)
            for (block.left = window.columns.first / step.width * step.width;
                 block.left < window.columns.first + size.width; block.left += step.width)
                if (!read_block(raster, window, block, &decoder, err))
                    return false;
    interpret(raster, &decoder);
    return true;
}

const Codec codec_tiff = {.max_reduction = 1, .read_header = read_header, .decode = decode};
