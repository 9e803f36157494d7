/* What a file format provides. Sizes and positions are those of the image as it is stored. */
#pragma once

#include "data/image/raster.h"

typedef struct ImageHeader {
    ImageSize size;
    Bytes exif;           /* within the file, from the TIFF header on; may be empty */
    uint16_t orientation; /* the value of EXIF's tag, where the format has it without EXIF */
    bool is_wide;         /* it decodes to 16 bits */
} ImageHeader;

typedef struct DecodeRequest {
    int reduction;    /* a power of two that divides the image's sides, rounding up */
    PixelRect window; /* of the reduced image */
    int channels;     /* that the caller will convert to, should the codec have a quicker way */
} DecodeRequest;

typedef struct Codec {
    int max_reduction;
    bool fills_range; /* white is 65535 in its 16-bit pixels, however many bits the file stores */
    bool (*read_header)(ImageHeader *header, Bytes file, Error *err);
    /* Gives the window, in `scratch` and in any pixel format. */
    bool (*decode)(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err);
} Codec;

extern const Codec codec_jpeg, codec_png, codec_tiff, codec_webp, codec_dicom;

/* By the first bytes. Failure says what the file is instead. */
bool codec_choose(const Codec **codec, Bytes file, Error *err);

/* Refuses more than MAX_IMAGE_PIXELS. */
bool image_check_size(ImageSize size, Error *err);

#define FILE_REMEDY "replace or remove the file"

/* What comes before the TIFF header in a JPEG's segment, with the string's own final zero. */
#define EXIF_PREFIX "Exif\0"

/* From EXIF. The upright image is the stored one transposed, and then mirrored. */
typedef struct Orientation {
    bool transposed;
    bool left_to_right;
    bool top_to_bottom;
} Orientation;

/* If the header has none, or one that makes no sense, the image is taken as upright, as viewers
 * take it. Fails only without memory. */
bool orientation_read(Orientation *orientation, ImageScratch *scratch, const ImageHeader *header,
                      Error *err);
