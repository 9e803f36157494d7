/* What a file format provides. Sizes and positions are those of the image as it is stored. */
#pragma once

#include "data/image/raster.h"

typedef struct ImageHeader {
    ImageSize size;
    Bytes exif; /* within the file, from the TIFF header on; may be empty */
} ImageHeader;

typedef struct DecodeRequest {
    int reduction;    /* a power of two that divides the image's sides, rounding up */
    PixelRect window; /* of the reduced image */
    int channels;     /* that the caller will convert to, should the codec have a quicker way */
} DecodeRequest;

typedef struct Codec {
    int max_reduction;
    bool (*read_header)(ImageHeader *header, Bytes file, Error *err);
    /* Gives the window, in `scratch` and in any pixel format. */
    bool (*decode)(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err);
} Codec;

extern const Codec codec_jpeg;
extern const Codec codec_png;

/* By the first bytes. Failure says what the file is instead. */
bool codec_choose(const Codec **codec, Bytes file, Error *err);

#define FILE_REMEDY "replace or remove the file"

/* What comes before the TIFF header in a JPEG's segment, with the string's own final zero. */
#define EXIF_PREFIX "Exif\0"

/* From EXIF. The upright image is the stored one transposed, and then mirrored. */
typedef struct Orientation {
    bool transposed;
    bool left_to_right;
    bool top_to_bottom;
} Orientation;

/* `exif` starts at the TIFF header. If it is empty or makes no sense the image is taken as upright,
 * as viewers take it. Fails only without memory. */
bool orientation_read(Orientation *orientation, ImageScratch *scratch, Bytes exif, Error *err);
