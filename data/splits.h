/* The inside of a Dataset, for the files of this layer. */
#pragma once

#include "data/sources/reader.h"
#include "data/text/text.h"

#include <stdatomic.h>

/* A split's samples: all of a source's, or those at `indices`. */
typedef struct View {
    Samples *samples;
    const int32_t *indices;
    atomic_bool *reported; /* for each of the split's, where damage is let pass; else NULL */
} View;

struct Dataset {
    const DataSettings *settings;
    void (*report_damage)(const char *message);
    Arena arena;
    DatasetInfo info;
    DataFiles files;             /* but for the images of a folder, which its reader keeps */
    Text text;                   /* for a format of text, in place of all below */
    Samples stored[SPLIT_COUNT]; /* empty for a split with no source of its own */
    View views[SPLIT_COUNT];
    int32_t *holdout_order;
    int64_t *class_samples;
    float *scale_and_shift;
    double grey[2]; /* what `info.normalize` may point at */
};

static inline int64_t view_index(const View *view, int64_t index)
{
    return view->indices ? view->indices[index] : index;
}

/* Sets the shape, scale and shift of the format from these samples and `data.normalize`. */
bool dataset_normalize(Dataset *dataset, const Samples *samples, Error *err);

/* In place of a training set that is not opened: one with no samples, but with the shape and the
 * classes that the other splits are read by. */
void dataset_stand_in_for_training(Dataset *dataset, const DataRequest *request);
/* Balanced class weights stay those of training. `scoring` may be NULL. */
void dataset_recall_class_samples(Dataset *dataset, const Scoring *scoring);
uint64_t dataset_holdout_fingerprint(const Dataset *dataset);

/* Where one sample goes. */
typedef struct SampleSlot {
    void *inputs;
    int32_t *label;
    float *values; /* NULL where they are not wanted */
} SampleSlot;

/* Loads the split's sample `fetch.index`. One that is damaged is an error, or under `on_error:
 * replace` is reported and sets `damaged`, leaving nothing of use in the seat. */
bool dataset_fetch(SampleSlot slot, bool *damaged, const Dataset *dataset, Split split, Fetch fetch,
                   Error *err);

/* Makes dataset_fetch let damage pass, having refused a split with no readable sample. */
bool dataset_tolerate_damage(Dataset *dataset, Split split, Error *err);
