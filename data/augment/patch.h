/* Rectangles of a random area and aspect ratio, drawn as torchvision draws them. */
#pragma once

#include "base/config/settings.h"
#include "data/augment/rng.h"
#include "data/image/image.h"

enum { PATCH_ATTEMPTS = 10 };

typedef struct Patch {
    Range rows;
    Range columns;
} Patch;

/* Refuses a `scale` or a `ratio` of the section that is not [lowest, highest]. */
bool patch_check(const Origin *origin, Numbers scale, Numbers ratio, Error *err);

/* One attempt, whose area is uniform within `scale` of the image's and whose width over height is
 * log-uniform within `ratio`. Returns whether it is not empty and lies within the image. */
bool patch_attempt(Patch *patch, ImageSize image, Numbers scale, Numbers ratio, Rng *rng);
