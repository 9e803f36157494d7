/* Random changes to a training image, made in place on its stored values. */
#pragma once

#include "base/settings.h"
#include "base/shape.h"

/* What `data.augment` may list. Ends with NULL. */
extern const Section *const augment_sections[];

/* `shape` is [height, width, channels], and `place` the image's in the global batch. */
void augment_image(void *image, Shape shape, Variants list, uint64_t seed, uint32_t step,
                   uint32_t place);
