/* From the bytes of an image file to the pixels that a person sees: upright, with alpha
 * composited on white, as grey or RGB. The contents decide the format, not the name. Errors are
 * ERROR_INPUT for a damaged or oversized image, and leave the file's name to the caller. */
#pragma once

#include "base/os/files.h"
#include "base/shape.h"

/* Height times width. A larger image is refused from its header. */
enum { MAX_IMAGE_PIXELS = 1 << 28 };

enum { FULL_BIT_DEPTH = 16 };

/* Memory that grows and is then reused. A zeroed one is empty. Its owner frees `data`. */
typedef struct ImageScratch {
    void *data;
    int64_t capacity;
} ImageScratch;

/* Growing loses the contents. */
bool scratch_reserve(ImageScratch *scratch, int64_t bytes, Error *err);

/* One thread's buffers. A zeroed one is ready. */
typedef struct ImageWorkspace {
    ImageScratch exif, row_taps, column_taps, decoded, converted, halfway, sideways, grey;
} ImageWorkspace;

void image_workspace_release(ImageWorkspace *workspace);

typedef struct ImageSize {
    int64_t height;
    int64_t width;
} ImageSize;

typedef enum ImageKind {
    IMAGE_NONE,
    IMAGE_JPEG,
    IMAGE_PNG,
    IMAGE_TIFF,
    IMAGE_WEBP,
    IMAGE_DICOM,
    IMAGE_FOREIGN, /* a picture in a format that cannot be decoded */
} ImageKind;

#define IMAGE_FORMATS "JPEG, PNG, TIFF, WebP or DICOM"

enum { IMAGE_SIGNATURE_BYTES = 132 };

/* By those first bytes of a file. */
ImageKind image_kind_by_content(Bytes start);

/* Reads the header alone. The size is that of the upright image. */
bool image_measure(ImageSize *size, ImageWorkspace *workspace, Bytes file, Error *err);

/* Whether a file's pixels have 16 bits. If so and there is a `peak`, the file is decoded for the
 * largest of them; that stays 0 in a format which says itself what is white. */
bool image_inspect(bool *is_wide, int32_t *peak, ImageWorkspace *workspace, Bytes file, Error *err);

/* Pillow's filters of these names, which antialias when they shrink. */
typedef enum Interpolation { INTERPOLATION_BILINEAR, INTERPOLATION_BICUBIC } Interpolation;

/* Which part of the upright image goes where. Output pixels outside `rows` and `columns`
 * are zero. */
typedef struct ResizeGeometry {
    double top, left, height, width; /* in the image's pixels, as the `box` of Pillow's resize */
    Range rows, columns;             /* of the output */
    Interpolation interpolation;
} ResizeGeometry;

/* Fills `pixels`, whose shape is [height, width, 1 or 3] of u8 or u16. A JPEG is decoded no
 * further, and at no finer a scale, than the geometry needs. Without a change of scale, pixels are
 * exact. `bit_depth` is how many bits of a 16-bit file are in use. */
bool image_render(void *pixels, Shape shape, ImageWorkspace *workspace, Bytes file, int bit_depth,
                  const ResizeGeometry *geometry, Error *err);

/* The same from pixels in memory, of the same type and channels as the output. They may also be
 * f32, with any channels. */
bool image_resample(void *pixels, Shape shape, ImageWorkspace *workspace, const void *source,
                    ImageSize size, const ResizeGeometry *geometry, Error *err);
