/* The inside of a Dataset, for the files of this layer. */
#pragma once

#include "data/augment/rng.h"
#include "data/loader.h"
#include "data/shuffle.h"
#include "data/sources/source.h"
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
    const Source *source;
    const Targets *targets;
    void (*report_damage)(const char *message);
    Arena arena;
    DatasetInfo info;
    DataFiles files;             /* but for the images of a folder, which its source keeps */
    Text text;                   /* of tokens; all below is of samples that come with labels */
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

/* A micro-batch that is being filled. Its bytes are a pure function of the data set, the plan, the
 * step and `first`. The gaps between its fields are left alone. */
typedef struct MicroBatch {
    void *bytes;
    const BatchLayout *layout;
    const LengthBuckets *buckets;
    const Dataset *dataset;
    const LoaderPlan *plan;
    int64_t step;
    int64_t first; /* the place of its first sample in the global batch */
    Workspace *workspace;
} MicroBatch;

static inline void *micro_batch_field(const MicroBatch *batch, const char *name)
{
    return batch_field_data(batch->layout, batch->bytes, name);
}

/* The RNG of the augmentations of sample `i`. */
static inline Rng micro_batch_rng(const MicroBatch *batch, int64_t i)
{
    return (Rng){.seed = batch->plan->seed, .step = batch->step, .place = batch->first + i};
}

/* The shuffle of the epoch that the step lies in. */
Shuffle micro_batch_epoch(const MicroBatch *batch);
/* The index of sample `i` in its split. In evaluation it may be past the end. */
int64_t micro_batch_sample(const MicroBatch *batch, int64_t i);

/* Has Source.open fill `stored`, and sets `views` and the info's counts and fingerprints. */
bool splits_open(Dataset *dataset, const DataRequest *request, Error *err);
/* For image files: reports those of this split whose bytes a training file has too. */
bool image_copies_report(const Dataset *dataset, Split split, const DataRequest *request,
                         Error *err);
/* Gives the samples' classes the numbers that they have in the pretrained weights of the request.
 */
bool samples_match_classes(Samples *samples, const DataRequest *request, Error *err);
/* Their Modality.check_labels. */
bool splits_check_labels(const Dataset *dataset, int64_t outputs, Error *err);

/* Sets the shape, scale and shift of the format from these samples and `data.normalize`. */
bool dataset_normalize(Dataset *dataset, const Samples *samples, Error *err);

/* The Modality.fill of arrays. */
bool arrays_fill(const MicroBatch *batch, Error *err);
/* Makes arrays_fill skip damaged samples, having refused a split with no readable one. */
bool arrays_tolerate_damage(Dataset *dataset, Split split, Error *err);
