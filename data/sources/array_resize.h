/* An array's images at `data.size`, `data.channels` and `data.bit_depth`. */
#pragma once

#include "data/sources/array.h"
#include "data/sources/resize.h"

/* The shape that the settings give samples of the `stored` one, or a refusal at their key. */
bool array_resized_shape(Shape *shape, Shape stored, const DataSettings *settings, Error *err);

/* Loads a sample as the policy, whose shape is such a one, has it. Where that changes nothing, it
 * needs no workspace. */
bool array_load_resized(void *sample, const Array *array, int64_t index, const ResizePolicy *policy,
                        Workspace *workspace, Error *err);
