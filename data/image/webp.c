#include "base/magic.h"
#include "data/image/codec.h"

#include <webp/decode.h>

enum { RIFF_HEADER = 12, CHUNK_HEADER = 8, LENGTH_AT = 4 };

/* Of the RIFF chunk at `at`, without its header. */
static size_t chunk_length(Bytes file, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)file.data + at + LENGTH_AT;
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (size_t)bytes[3] << 24;
}

static Bytes find_exif(Bytes file)
{
    for (size_t at = RIFF_HEADER; at + CHUNK_HEADER <= file.size;) {
        size_t length = chunk_length(file, at);
        Bytes contents = {(const uint8_t *)file.data + at + CHUNK_HEADER, length};
        if (length > file.size - at - CHUNK_HEADER)
            break;
        if (bytes_hold_at(file, at, MAGIC("EXIF"))) {
            /* Some writers keep the prefix that it has in a JPEG. */
            Bytes prefix = {EXIF_PREFIX, sizeof EXIF_PREFIX};
            size_t skipped = bytes_hold_at(contents, 0, prefix) ? prefix.size : 0;
            return (Bytes){(const uint8_t *)contents.data + skipped, length - skipped};
        }
        at += CHUNK_HEADER + length + length % 2;
    }
    return (Bytes){0};
}

static bool check_status(VP8StatusCode status, Error *err)
{
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return fail_memory(err, "no memory to decode a WebP; lower data.workers");
    return status == VP8_STATUS_OK ||
           refuse(err, "damaged WebP: it is %s; " FILE_REMEDY,
                  status == VP8_STATUS_NOT_ENOUGH_DATA ? "cut off" : "corrupt");
}

static bool read_features(WebPBitstreamFeatures *features, Bytes file, Error *err)
{
    /* Decoding stops below the window, so it would miss a file that is cut off further down. */
    if (CHUNK_HEADER + chunk_length(file, 0) > file.size)
        return check_status(VP8_STATUS_NOT_ENOUGH_DATA, err);
    if (!check_status(WebPGetFeatures(file.data, file.size, features), err))
        return false;
    return !features->has_animation ||
           refuse(err, "the WebP is an animation, and a sample is one picture; save a frame of it");
}

static bool read_header(ImageHeader *header, Bytes file, Error *err)
{
    WebPBitstreamFeatures features;
    if (!read_features(&features, file, err))
        return false;
    *header = (ImageHeader){{features.height, features.width}, .exif = find_exif(file)};
    return true;
}

/* libwebp interpolates colour differently at the edges of a crop, and starts one at an even
 * position. */
static Range with_margin(Range span, int64_t whole)
{
    enum { MARGIN = 2 };
    int64_t first = larger(span.first - MARGIN, 0) / 2 * 2;
    return (Range){first, smaller(span.first + span.count + MARGIN, whole) - first};
}

static bool decode(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return fail(err, "libwebp is not the version that Lockstep was built with; build it again");
    if (!read_features(&config.input, file, err))
        return false;
    PixelRect window = request->window;
    Range rows = with_margin(window.rows, config.input.height);
    Range columns = with_margin(window.columns, config.input.width);
    Raster crop;
    if (!raster_reserve(&crop, scratch, (ImageSize){rows.count, columns.count},
                        (PixelFormat){.channels = config.input.has_alpha ? 4 : 3}, err))
        return false;
    config.options = (WebPDecoderOptions){.use_cropping = true,
                                          .crop_left = (int)columns.first,
                                          .crop_top = (int)rows.first,
                                          .crop_width = (int)columns.count,
                                          .crop_height = (int)rows.count};
    config.output.colorspace = config.input.has_alpha ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){crop.data, (int)crop.stride, rows.count * crop.stride};
    if (!check_status(WebPDecode(file.data, file.size, &config), err))
        return false;
    window.rows.first -= rows.first;
    window.columns.first -= columns.first;
    *raster = raster_crop(&crop, window);
    return true;
}

const Codec codec_webp = {.max_reduction = 1, .read_header = read_header, .decode = decode};
