/* Choosing a validation set from a training set, with each class in proportion. */
#pragma once

#include "data/reader.h"

/* Fills `order` with every sample's index: first those kept, then the `*held` that are held out,
 * both rising. A class gives its share, rounded up or down, but never its last sample; samples
 * without a target are all kept. Labels are below `classes`. */
bool holdout_choose(int32_t *order, int64_t *held, const Samples *samples, int64_t classes,
                    double percent, uint64_t seed, Error *err);
