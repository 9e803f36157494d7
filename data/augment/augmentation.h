/* What an entry of `data.augment` provides. A new one is declared here and listed in augment.c. */
#pragma once

#include "base/batch.h"
#include "base/config/settings.h"
#include "data/augment/rng.h"
#include "data/workspace.h"

/* One sample, which is changed in place. */
typedef struct Canvas {
    uint8_t *bytes;
    int64_t height;
    int64_t width;
    int64_t pixel_bytes;
    const SampleFormat *format;
    Workspace *workspace;
} Canvas;

/* A copy in the workspace, until the next one. NULL if there is no memory. */
uint8_t *canvas_copy(Canvas image, Error *err);

/* Has either `apply` or `mix`. */
typedef struct Augmentation {
    Section section; /* first, so that a Variant leads back here */
    /* Both are optional. They refuse settings that their table cannot, and samples that they do not
     * suit. */
    bool (*check)(const void *settings, Error *err);
    bool (*check_sample)(const void *settings, Shape sample, Error *err);
    bool (*apply)(Canvas image, const void *settings, Rng rng, Error *err);
    /* Returns the share that stays the image's own. */
    float (*mix)(Canvas image, const uint8_t *image_b, const void *settings, Rng rng);
} Augmentation;

extern const Augmentation random_flip, random_vertical_flip, random_crop, random_resized_crop,
    random_rotation, color_jitter, trivial_augment, rand_augment, random_erasing, mixup, cutmix;
