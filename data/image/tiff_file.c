#include "data/image/tiff_file.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define CONVERT_REMEDY "; convert it to grey or RGB of 8 or 16 unsigned bits"

/* libtiff before 4.5 has only handlers for the whole process. */
static _Thread_local TiffDecoder *active;

static void on_error(const char *module, const char *format, va_list arguments)
{
    (void)module;
    if (!active->cause[0])
        vsnprintf(active->cause, sizeof active->cause, format, arguments);
}

/* Most warnings concern tags. After one of libjpeg's, pixels are made up. */
static void on_warning(const char *module, const char *format, va_list arguments)
{
    if (module && strcmp(module, "JPEGLib") == 0)
        on_error(module, format, arguments);
}

static void set_handlers(void)
{
    TIFFSetErrorHandler(on_error);
    TIFFSetWarningHandler(on_warning);
}

bool tiff_refuse_damage(const TiffDecoder *decoder, Error *err)
{
    if (errno == ENOMEM)
        return fail_memory(err, "no memory to decode a TIFF; lower data.workers");
    return refuse(err, "damaged TIFF: %s; " FILE_REMEDY,
                  decoder->cause[0] ? decoder->cause : "its pixels cannot be read");
}

static tmsize_t on_read(thandle_t handle, void *bytes, tmsize_t count)
{
    TiffDecoder *decoder = handle;
    if (decoder->position >= decoder->file.size)
        return 0;
    count = smaller(count, (int64_t)(decoder->file.size - decoder->position));
    memcpy(bytes, (const char *)decoder->file.data + decoder->position, count);
    decoder->position += count;
    return count;
}

static toff_t on_size(thandle_t handle)
{
    return ((const TiffDecoder *)handle)->file.size;
}

static toff_t on_seek(thandle_t handle, toff_t offset, int whence)
{
    TiffDecoder *decoder = handle;
    toff_t start = whence == SEEK_CUR ? decoder->position : 0;
    decoder->position = offset + (whence == SEEK_END ? on_size(handle) : start);
    return decoder->position;
}

static int on_map(thandle_t handle, void **bytes, toff_t *size)
{
    *bytes = (void *)((const TiffDecoder *)handle)->file.data;
    *size = on_size(handle);
    return true;
}

static int on_close(thandle_t handle)
{
    (void)handle;
    return 0;
}

static uint16_t short_tag(TIFF *tiff, uint32_t tag)
{
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static uint32_t long_tag(TIFF *tiff, uint32_t tag)
{
    uint32_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static ImageSize page_size(TIFF *tiff)
{
    return (ImageSize){long_tag(tiff, TIFFTAG_IMAGELENGTH), long_tag(tiff, TIFFTAG_IMAGEWIDTH)};
}

static bool read_depth(TiffDecoder *decoder, Error *err)
{
    uint16_t kind = short_tag(decoder->tiff, TIFFTAG_SAMPLEFORMAT);
    decoder->bits = short_tag(decoder->tiff, TIFFTAG_BITSPERSAMPLE);
    if (kind != SAMPLEFORMAT_UINT && kind != SAMPLEFORMAT_VOID)
        return refuse(err,
                      "the TIFF holds %s, which have no value for white; scale them to unsigned "
                      "integers, or save the images as one .npy array",
                      kind == SAMPLEFORMAT_INT ? "signed integers" : "floats");
    if (decoder->bits < 1 || decoder->bits > 16)
        return refuse(err, "the TIFF has %d bits a sample" CONVERT_REMEDY, decoder->bits);
    decoder->format.wide = decoder->bits > 8;
    return true;
}

/* The samples of a pixel that are its colour; 0 for a colour model that is not read. */
static int count_colours(TiffDecoder *decoder)
{
    TIFF *tiff = decoder->tiff;
    uint16_t **palette = decoder->palette;
    switch (decoder->photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
        return 1;
    case PHOTOMETRIC_PALETTE:
        return decoder->samples == 1 && !decoder->format.wide &&
               TIFFGetField(tiff, TIFFTAG_COLORMAP, &palette[0], &palette[1], &palette[2]);
    case PHOTOMETRIC_RGB:
        return 3;
    case PHOTOMETRIC_YCBCR:
        if (short_tag(tiff, TIFFTAG_COMPRESSION) != COMPRESSION_JPEG || decoder->is_planar)
            return 0;
        return TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) ? 3 : 0;
    case PHOTOMETRIC_SEPARATED:
        decoder->format.inks = true;
        return decoder->samples == 4 && !decoder->format.wide ? 4 : 0;
    default:
        return 0;
    }
}

static bool read_channels(TiffDecoder *decoder, Error *err)
{
    TIFF *tiff = decoder->tiff;
    decoder->samples = short_tag(tiff, TIFFTAG_SAMPLESPERPIXEL);
    decoder->is_planar = short_tag(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    decoder->photometric = short_tag(tiff, TIFFTAG_PHOTOMETRIC);
    int colours = count_colours(decoder);
    if (!colours || colours > decoder->samples)
        return refuse(err,
                      "the TIFF has the photometric interpretation %d with %d samples of %d bits, "
                      "which is not read" CONVERT_REMEDY,
                      decoder->photometric, decoder->samples, decoder->bits);
    uint16_t extra_count = 0;
    uint16_t *extras = NULL;
    TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    int extra = decoder->samples > colours && extra_count ? extras[0] : EXTRASAMPLE_UNSPECIFIED;
    bool has_alpha = extra != EXTRASAMPLE_UNSPECIFIED;
    /* A fourth sample beside RGB is often mere padding. */
    if (decoder->samples > colours + (has_alpha || colours == 3))
        return refuse(err,
                      "the TIFF has %d bands, and an image is grey or RGB; save the images as one "
                      ".npy array, which may have any channels",
                      decoder->samples);
    decoder->is_premultiplied = extra == EXTRASAMPLE_ASSOCALPHA;
    decoder->format.channels = decoder->palette[0] ? 3 : colours + has_alpha;
    return true;
}

/* Decoding skips the blocks outside the window, so it would miss a file that is cut off. */
static bool read_blocks(TiffDecoder *decoder, Error *err)
{
    TIFF *tiff = decoder->tiff;
    int64_t strip_rows = smaller(long_tag(tiff, TIFFTAG_ROWSPERSTRIP), decoder->size.height);
    decoder->block = (ImageSize){strip_rows, decoder->size.width};
    if (TIFFIsTiled(tiff))
        decoder->block =
            (ImageSize){long_tag(tiff, TIFFTAG_TILELENGTH), long_tag(tiff, TIFFTAG_TILEWIDTH)};
    if (!image_check_size(decoder->block, err))
        return false;
    uint32_t count = TIFFIsTiled(tiff) ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t offset = TIFFGetStrileOffset(tiff, i);
        uint64_t bytes = TIFFGetStrileByteCount(tiff, i);
        if (!bytes || offset > decoder->file.size || bytes > decoder->file.size - offset)
            return refuse(err, "damaged TIFF: it is cut off; " FILE_REMEDY);
    }
    return true;
}

/* A thumbnail, a mask or the next level of a pyramid is no second picture. */
bool tiff_check_one_picture(TiffDecoder *decoder, Error *err)
{
    TIFF *tiff = decoder->tiff;
    if (TIFFLastDirectory(tiff) || !TIFFReadDirectory(tiff))
        return true;
    ImageSize next = page_size(tiff);
    bool is_smaller = next.height < decoder->size.height && next.width < decoder->size.width;
    return is_smaller ||
           (long_tag(tiff, TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) ||
           refuse(err, "the TIFF has several pages, and a sample is one picture; save each page "
                       "as a file, as tiffsplit does");
}

bool tiff_open(TiffDecoder *decoder, Bytes file, Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handlers);
    *decoder = (TiffDecoder){.file = file};
    active = decoder;
    errno = 0;
    /* It is opened for reading, so nothing calls the writer. */
    decoder->tiff = TIFFClientOpen("", "r", decoder, on_read, on_read, on_seek, on_close, on_size,
                                   on_map, NULL);
    if (!decoder->tiff)
        return tiff_refuse_damage(decoder, err);
    decoder->size = page_size(decoder->tiff);
    return read_depth(decoder, err);
}

void tiff_close(TiffDecoder *decoder)
{
    if (decoder->tiff)
        TIFFClose(decoder->tiff);
    active = NULL;
}

bool tiff_read_layout(TiffDecoder *decoder, Error *err)
{
    int compression = short_tag(decoder->tiff, TIFFTAG_COMPRESSION);
    if (!TIFFIsCODECConfigured(compression))
        return refuse(err,
                      "the TIFF has the compression %d, which libtiff lacks; convert it to PNG",
                      compression);
    return read_channels(decoder, err) && read_blocks(decoder, err);
}
