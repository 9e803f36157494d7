/* `data.bit_depth`: how many bits of 16-bit pixels are in use. Cameras and scanners often fill only
 * 12, and such pictures would otherwise be nearly black. */
#pragma once

#include "data/sources/source.h"

/* As the recipe, an earlier run or the training set has it; 0 where this split is to decide. */
int bit_depth_known(const OpenArgs *args);

/* Decides from the largest value of the split's pixels, and notes it. */
int bit_depth_choose(const OpenArgs *args, int32_t peak);

/* Whether so large a value leaves no choice. */
bool bit_depth_is_full(int32_t peak);
