#include "data/image/codec.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

typedef struct PngDecoder {
    png_structp png;
    png_infop info;
    Bytes rest;
    bool out_of_memory;
    Error *err;
} PngDecoder;

/* The eXIf chunk may follow the pixels, where libpng would reach it only by decoding them. */
static Bytes find_exif(Bytes file)
{
    enum { SIGNATURE = 8, LENGTH = 4, TYPE = 4, WRAPPING = 12 };
    for (size_t at = SIGNATURE; at + WRAPPING <= file.size;) {
        const uint8_t *chunk = (const uint8_t *)file.data + at;
        size_t length = png_get_uint_32(chunk);
        at += WRAPPING + length;
        if (at > file.size || memcmp(chunk + LENGTH, "IEND", TYPE) == 0)
            break;
        if (memcmp(chunk + LENGTH, "eXIf", TYPE) == 0)
            return (Bytes){chunk + LENGTH + TYPE, length};
    }
    return (Bytes){0};
}

static bool fail_without_memory(Error *err)
{
    return fail_memory(err, "no memory to decode a PNG; lower data.workers");
}

static void on_error(png_structp png, const char *cause)
{
    PngDecoder *decoder = png_get_error_ptr(png);
    if (decoder->out_of_memory)
        fail_without_memory(decoder->err);
    else
        error_set(decoder->err, ERROR_INPUT, "damaged PNG: %s; " FILE_REMEDY, cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *cause)
{
    (void)png;
    (void)cause;
}

/* Tells a lack of memory from damage, which libpng reports alike. */
static void *on_allocate(png_structp png, png_alloc_size_t bytes)
{
    PngDecoder *decoder = png_get_mem_ptr(png);
    void *memory = malloc(bytes);
    decoder->out_of_memory |= !memory;
    return memory;
}

static void on_read(png_structp png, png_bytep bytes, size_t count)
{
    Bytes *rest = png_get_io_ptr(png);
    if (count > rest->size)
        png_error(png, "it is cut off");
    memcpy(bytes, rest->data, count);
    *rest = (Bytes){(const uint8_t *)rest->data + count, rest->size - count};
}

static bool decoder_create(PngDecoder *decoder, Bytes file, Error *err)
{
    *decoder = (PngDecoder){.rest = file, .err = err};
    decoder->png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, decoder, on_error, on_warning,
                                            decoder, on_allocate, NULL);
    decoder->info = png_create_info_struct(decoder->png);
    return decoder->info || fail_without_memory(err);
}

/* The caller has set the jump buffer. */
static void decoder_open(PngDecoder *decoder)
{
    png_structp png = decoder->png;
    png_set_read_fn(png, &decoder->rest, on_read);
    /* Tools that edit a comment or a profile often leave its checksum stale. */
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_QUIET_USE);
    /* Every optional chunk but tRNS is skipped, so its size does not matter. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_chunk_malloc_max(png, 0);
    /* MAX_IMAGE_PIXELS is the only limit. */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, decoder->info);
}

static ImageSize stored_size(const PngDecoder *decoder)
{
    return (ImageSize){png_get_image_height(decoder->png, decoder->info),
                       png_get_image_width(decoder->png, decoder->info)};
}

static bool try_header(ImageHeader *header, PngDecoder *decoder, Bytes file)
{
    if (setjmp(png_jmpbuf(decoder->png)))
        return false;
    decoder_open(decoder);
    *header = (ImageHeader){stored_size(decoder), find_exif(file),
                            .is_wide = png_get_bit_depth(decoder->png, decoder->info) == 16};
    return true;
}

static bool read_header(ImageHeader *header, Bytes file, Error *err)
{
    PngDecoder decoder;
    bool ok = decoder_create(&decoder, file, err) && try_header(header, &decoder, file);
    png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
    return ok;
}

/* Keeps the window's rows, but reads them all, so that all their checksums are checked. */
static bool read_window(Raster *raster, ImageScratch *scratch, PngDecoder *decoder,
                        PixelRect window)
{
    png_structp png = decoder->png;
    png_set_expand(png);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, decoder->info);

    ImageSize size = stored_size(decoder);
    PixelFormat format = {.channels = png_get_channels(png, decoder->info),
                          .wide = png_get_bit_depth(png, decoder->info) == 16};
    Raster strip;
    if (!raster_reserve(&strip, scratch, (ImageSize){window.rows.count, size.width}, format,
                        decoder->err))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < size.height; y++) {
            int64_t row = y - window.rows.first;
            bool kept = row >= 0 && row < window.rows.count;
            png_read_row(png, kept ? raster_row(&strip, row) : NULL, NULL);
        }
    png_read_end(png, NULL);
    window.rows.first = 0;
    *raster = raster_crop(&strip, window);
    return true;
}

static bool try_decode(Raster *raster, ImageScratch *scratch, PngDecoder *decoder,
                       const DecodeRequest *request)
{
    if (setjmp(png_jmpbuf(decoder->png)))
        return false;
    decoder_open(decoder);
    return read_window(raster, scratch, decoder, request->window);
}

static bool decode(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err)
{
    PngDecoder decoder;
    bool ok = decoder_create(&decoder, file, err) && try_decode(raster, scratch, &decoder, request);
    png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
    return ok;
}

const Codec codec_png = {.max_reduction = 1, .read_header = read_header, .decode = decode};
