/* How a picture of any size becomes a sample. */
#pragma once

#include "data/augment/resized_crop.h"
#include "data/dataset.h"
#include "data/workspace.h"

typedef enum Resize { RESIZE_CROP, RESIZE_PAD, RESIZE_STRETCH, RESIZE_CROP_FLOOR } Resize;

typedef struct ResizePolicy {
    Shape sample;
    Resize resize;
    double crop_fraction;
    Interpolation interpolation;
    int bit_depth; /* in use in 16-bit pixels */
} ResizePolicy;

/* Whether an image can be decoded or resampled to this shape and type. */
bool shape_is_picture(Shape sample);

/* Formats that lack the keys for it get their defaults. */
ResizePolicy resize_policy_of(const DataSettings *settings, Shape sample);

/* The random crop, or without one the plain view: scaled, then cut or padded about its centre, with
 * the rounding of torchvision's Resize and CenterCrop, or for crop_floor of transformers'. */
ResizeGeometry resize_geometry(const ResizePolicy *policy, ImageSize picture,
                               const RandomCrop *crop);

/* Decodes and resizes an image file. The caller names it in errors. */
bool resize_image(void *sample, const ResizePolicy *policy, Bytes file, const RandomCrop *crop,
                  Workspace *workspace, Error *err);
