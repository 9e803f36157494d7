/* The list `data.augment`: random changes to training images, made on their stored values. */
#pragma once

#include "base/batch.h"
#include "base/config/settings.h"
#include "data/augment/rng.h"
#include "data/workspace.h"

/* What the list may hold. Ends with NULL. */
extern const Section *const augment_sections[];

/* Refuses what is wrong with the list whatever the data. `source_crops` says that the source makes
 * the random resized crop. */
bool augment_check(Variants list, bool source_crops, Error *err);
bool augment_check_sample(Variants list, Shape sample, Error *err);

/* The settings of the first entry that mixes images, or NULL. */
const Origin *augment_mixer(Variants list);

/* Applies the entries from `rng.entry` on, but for those that mix. */
bool augment_image(void *image, const SampleFormat *format, Variants list, Rng rng,
                   Workspace *workspace, Error *err);

/* The parts of a micro-batch that mixing touches. */
typedef struct Mixture {
    int64_t count;
    uint8_t *images;
    const int32_t *labels;
    int32_t *labels_b; /* these two are left alone for a sample that is not mixed */
    float *lambdas;
} Mixture;

/* Mixes each image with the one before it, and the first with the last. `rng` is the first's. */
bool augment_mix(Mixture micro_batch, const SampleFormat *format, Variants list, Rng rng,
                 Workspace *workspace, Error *err);
