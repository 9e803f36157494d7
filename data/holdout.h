/* Choosing a validation set from a training set, with each class in proportion. */
#pragma once

#include "data/sources/source.h"

typedef struct Holdout {
    const Samples *samples;
    int64_t classes; /* labels are below this */
    double percent;
    uint64_t seed;
} Holdout;

/* Fills `order` with every sample's index: first those kept, then the `*held` that are held out,
 * both rising. Subfolders go whole where they can. Otherwise a class gives its share, rounded up or
 * down, but never its last sample; samples without a target are all kept. Notes which it was. */
bool holdout_choose(int32_t *order, int64_t *held, const Holdout *holdout,
                    const DataRequest *request, Error *err);
