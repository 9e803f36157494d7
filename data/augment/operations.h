/* The operations on an image that augmentations draw from, each as in torchvision's functional
 * transforms of tensors. An `amount` is what that function takes. */
#pragma once

#include "data/augment/augmentation.h"

/* These take the nearest pixel, of any type, and leave zeros where there is none. */
typedef enum Warp {
    WARP_SHEAR_X, /* a slope, about the top left corner */
    WARP_SHEAR_Y,
    WARP_TRANSLATE_X, /* pixels, less their fraction */
    WARP_TRANSLATE_Y,
    WARP_ROTATE, /* degrees counter-clockwise, about the centre */
} Warp;

bool canvas_warp(Canvas image, Warp warp, double amount, Error *err);

/* These need grey or RGB of 8 or 16 bits. */
typedef enum Adjustment {
    ADJUST_BRIGHTNESS, /* these four take a factor, from 0 to MAX_COLOR_FACTOR */
    ADJUST_CONTRAST,
    ADJUST_SATURATION,
    ADJUST_SHARPNESS,
    ADJUST_HUE,       /* turns, within 0.5 */
    ADJUST_POSTERIZE, /* the bits to keep, rounded */
    ADJUST_SOLARIZE,  /* the threshold, as a part of white */
    ADJUST_AUTOCONTRAST,
    ADJUST_EQUALIZE,
} Adjustment;

enum { MAX_COLOR_FACTOR = 100 };

bool canvas_adjust(Canvas image, Adjustment adjustment, double amount, Error *err);

/* An Augmentation's check_sample, for one that makes adjustments. */
bool adjustments_check_sample(const void *settings, Shape sample, Error *err);
