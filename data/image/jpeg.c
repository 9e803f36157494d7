#include "data/image/codec.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* After stdio.h, which it needs. */
#include <jpeglib.h>

#include <jerror.h>

/* Progressive encoders write about ten scans. Each costs a pass over the image, however few bytes
 * it has. */
enum { MAX_SCANS = 100 };

enum { MARKER_TEM = 0x01, MARKER_SOI = 0xd8, MARKER_SOS = 0xda, MARKER_APP1 = JPEG_APP0 + 1 };

typedef struct JpegSegment {
    int marker;
    Bytes contents;
} JpegSegment;

/* Takes the next segment from `rest`, passing over coded pixels, restart markers and stray bytes.
 * False if the file ends first. */
static bool next_segment(JpegSegment *segment, Bytes *rest)
{
    const uint8_t *at = rest->data;
    const uint8_t *end = at + rest->size;
    int marker;
    do {
        at = memchr(at, 0xff, end - at);
        if (!at || ++at == end)
            return false;
        marker = *at;
    } while (marker <= MARKER_TEM || marker == 0xff ||
             (marker >= JPEG_RST0 && marker <= MARKER_SOI));
    at++;

    *segment = (JpegSegment){.marker = marker};
    if (marker == JPEG_EOI)
        return true;
    if (end - at < 2)
        return false;
    int64_t length = larger(at[0] << 8 | at[1], 2);
    if (end - at < length)
        return false;
    segment->contents = (Bytes){at + 2, length - 2};
    *rest = (Bytes){at + length, end - at - length};
    return true;
}

static Bytes find_exif(Bytes file)
{
    const size_t prefix = sizeof EXIF_PREFIX;
    JpegSegment segment;
    while (next_segment(&segment, &file) && segment.marker != MARKER_SOS &&
           segment.marker != JPEG_EOI) {
        Bytes contents = segment.contents;
        if (segment.marker == MARKER_APP1 && contents.size > prefix &&
            memcmp(contents.data, EXIF_PREFIX, prefix) == 0)
            return (Bytes){(const uint8_t *)contents.data + prefix, contents.size - prefix};
    }
    return (Bytes){0};
}

static bool refuse_cut_off(Error *err)
{
    return refuse(err, "damaged JPEG: it is cut off; " FILE_REMEDY);
}

/* Decoding stops below the window, so it would miss a file that is cut off further down. */
static bool check_segments(Bytes file, Error *err)
{
    int scans = 0;
    JpegSegment segment;
    while (next_segment(&segment, &file)) {
        if (segment.marker == JPEG_EOI)
            return true;
        if (segment.marker == MARKER_SOS && ++scans > MAX_SCANS)
            return refuse(
                err,
                "the JPEG has more than %d scans, which is the limit; save it again or remove it",
                MAX_SCANS);
    }
    return refuse_cut_off(err);
}

/* Made anew for each file: libjpeg would decode one that lacks a table with the last file's. */
typedef struct JpegDecoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr handlers;
    jmp_buf escape;
    Error *err;
} JpegDecoder;

static void on_error(j_common_ptr jpeg)
{
    JpegDecoder *decoder = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    switch (jpeg->err->msg_code) {
    case JERR_OUT_OF_MEMORY:
        error_set(decoder->err, ERROR_MEMORY, "no memory to decode a JPEG; lower data.workers");
        break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_IMAGE_TOO_BIG:
        error_set(decoder->err, ERROR_INPUT, "unreadable kind of JPEG: %s; convert it to PNG",
                  cause);
        break;
    case JWRN_JPEG_EOF:
        refuse_cut_off(decoder->err);
        break;
    default:
        error_set(decoder->err, ERROR_INPUT, "damaged JPEG: %s; " FILE_REMEDY, cause);
    }
    longjmp(decoder->escape, 1);
}

/* After most warnings libjpeg makes up pixels. These few concern only the file's wrapping. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless)
        on_error(jpeg);
}

/* The caller has set `escape`. */
static void decoder_open(JpegDecoder *decoder, Bytes file)
{
    decoder->jpeg.err = jpeg_std_error(&decoder->handlers);
    decoder->jpeg.client_data = decoder;
    decoder->handlers.error_exit = on_error;
    decoder->handlers.emit_message = on_message;
    jpeg_create_decompress(&decoder->jpeg);
    jpeg_mem_src(&decoder->jpeg, file.data, file.size);
    jpeg_read_header(&decoder->jpeg, TRUE);
}

static bool try_header(ImageHeader *header, JpegDecoder *decoder, Bytes file)
{
    if (setjmp(decoder->escape))
        return false;
    decoder_open(decoder, file);
    ImageSize size = {decoder->jpeg.image_height, decoder->jpeg.image_width};
    *header = (ImageHeader){size, .exif = find_exif(file)};
    return true;
}

static bool read_header(ImageHeader *header, Bytes file, Error *err)
{
    JpegDecoder decoder = {.err = err};
    bool ok = try_header(header, &decoder, file);
    jpeg_destroy_decompress(&decoder.jpeg);
    return ok;
}

/* Returns the first column that libjpeg will give. It interpolates colour differently at the edges
 * of a crop, and not at all in a very narrow one, so the crop is wider than `columns`. */
static int64_t crop_columns(j_decompress_ptr jpeg, Range columns)
{
    enum { MARGIN = 2, NARROWEST = 8 };
    /* With such subsampling, libjpeg-turbo 2.1 leaves half the colour of a reduced crop unset. */
    if (jpeg->max_h_samp_factor > 2 || jpeg->max_v_samp_factor > 2)
        return 0;
    int64_t whole = jpeg->output_width;
    int64_t first = larger(smaller(columns.first - MARGIN, whole - NARROWEST), 0);
    int64_t end = smaller(larger(columns.first + columns.count + MARGIN, first + NARROWEST), whole);
    JDIMENSION offset = (JDIMENSION)first;
    JDIMENSION width = (JDIMENSION)(end - first);
    jpeg_crop_scanline(jpeg, &offset, &width);
    return offset;
}

static void read_rows(const Raster *raster, j_decompress_ptr jpeg)
{
    enum { BATCH = 16 };
    for (int64_t done = 0; done < raster->size.height;) {
        JSAMPROW rows[BATCH];
        int64_t count = smaller(BATCH, raster->size.height - done);
        for (int64_t i = 0; i < count; i++)
            rows[i] = raster_row(raster, done + i);
        done += jpeg_read_scanlines(jpeg, rows, (JDIMENSION)count);
    }
}

static bool try_decode(Raster *raster, ImageScratch *scratch, JpegDecoder *decoder, Bytes file,
                       const DecodeRequest *request)
{
    if (setjmp(decoder->escape))
        return false;
    decoder_open(decoder, file);
    j_decompress_ptr jpeg = &decoder->jpeg;
    bool inks = jpeg->out_color_space == JCS_CMYK;
    bool grey = jpeg->out_color_space == JCS_GRAYSCALE && request->channels == 1;
    if (!inks && !grey)
        jpeg->out_color_space = JCS_RGB;
    /* The other transforms round differently on each instruction set. */
    jpeg->dct_method = JDCT_ISLOW;
    jpeg->scale_num = 1;
    jpeg->scale_denom = request->reduction;
    jpeg_start_decompress(jpeg);

    PixelRect window = request->window;
    window.columns.first -= crop_columns(jpeg, window.columns);
    Raster strip;
    if (!raster_reserve(&strip, scratch, (ImageSize){window.rows.count, jpeg->output_width},
                        (PixelFormat){.channels = jpeg->output_components, .inks = inks},
                        decoder->err))
        return false;
    jpeg_skip_scanlines(jpeg, (JDIMENSION)window.rows.first);
    read_rows(&strip, jpeg);
    window.rows.first = 0;
    *raster = raster_crop(&strip, window);
    return true;
}

static bool decode(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err)
{
    JpegDecoder decoder = {.err = err};
    bool ok = check_segments(file, err) && try_decode(raster, scratch, &decoder, file, request);
    jpeg_destroy_decompress(&decoder.jpeg);
    return ok;
}

/* libjpeg-turbo has eighths in between too, but no vector code for them. */
const Codec codec_jpeg = {.max_reduction = 8, .read_header = read_header, .decode = decode};
