/* torchvision's RandomResizedCrop, in the parts that a source of larger pictures needs. */
#pragma once

#include "data/augment/patch.h"

typedef struct ResizedCrop {
    Origin origin;
    Numbers scale;
    Numbers ratio;
} ResizedCrop;

/* One sample's crop, which is decided once the size of its picture is known. */
typedef struct RandomCrop {
    const ResizedCrop *settings;
    Rng rng;
} RandomCrop;

/* NULL unless the list of augmentations starts with one. */
const ResizedCrop *resized_crop_leading(Variants list);

ResizeGeometry resized_crop_geometry(RandomCrop crop, ImageSize picture, Shape sample,
                                     Interpolation interpolation);

/* The area that a picture needs for none of its crops to be enlarged. */
double resized_crop_area(const ResizedCrop *settings, Shape sample);
