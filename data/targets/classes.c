/* Class labels, i32[samples]. With mixup or cutmix a batch also has
 *   labels_b  i32[samples]  the label of the image that was mixed in, or the sample's own
 *   lambdas   f32[samples]  mixup's lambda: the part that is the sample's own */
#include "data/augment/augment.h"
#include "data/dataset_private.h"
#include "data/sources/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bool check_shape(Shape shape, Error *err)
{
    return shape_is_column(shape) ||
           refuse(err, "its shape is %s, but labels are N or N x 1; %s", shape_text(shape).text,
                  shape.rank == 2 && shape.dims[0] > 1
                      ? "if they are one-hot, save y.argmax(axis=1)"
                      : "name a file with one class number for each sample");
}

/* NULL for a whole number that is not negative, and for NO_TARGET. */
static const char *label_fault(double label)
{
    if (label != floor(label))
        return "is not a whole number; labels are class numbers, from 0, unless loss.type is mse";
    if (label < 0 && label != NO_TARGET)
        return "is negative; number the classes from 0, and mark a sample without a target as -100";
    return NULL;
}

static bool read_labels(Samples *samples, const Array *labels, Error *err)
{
    for (int64_t i = 0; i < samples->count; i++) {
        double label = array_value(labels, i);
        const char *fault = label_fault(label);
        if (fault)
            return file_ref_refuse(err, samples->labels_from,
                                   "sample %" PRId64 " has the label %.15g, which %s", i, label,
                                   fault);
        if (label > MAX_LABEL)
            return file_ref_refuse(err, samples->labels_from,
                                   "sample %" PRId64 " has the label %.15g, which is too large, as "
                                   "the limit is %d; number the classes from 0",
                                   i, label, MAX_LABEL);
        samples->labels[i] = (int32_t)label;
    }
    return true;
}

static bool count_classes(Dataset *dataset, const EvalRequest *evaluating, Error *err)
{
    DatasetInfo *info = &dataset->info;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        info->classes = larger(info->classes, larger(samples->classes, samples->label_limit));
    }
    if (info->classes == 0)
        return true;
    info->targets_text = arena_format(&dataset->arena, "%s", counted(info->classes, "class").text);
    info->class_names = dataset->stored[SPLIT_TRAIN].class_names;
    int64_t *counts = dataset->class_samples = calloc(info->classes, sizeof *counts);
    if (!counts)
        return fail_memory(err, "no memory to count %" PRId64 " classes; number them from 0",
                           info->classes);
    info->class_samples = counts;
    const View *train = &dataset->views[SPLIT_TRAIN];
    for (int64_t i = 0; i < info->samples[SPLIT_TRAIN]; i++) {
        int32_t label = train->samples->labels[view_index(train, i)];
        if (label != NO_TARGET)
            counts[label]++;
    }
    /* Balanced class weights stay those of training. */
    for (int64_t c = 0; evaluating && evaluating->class_samples && c < info->classes; c++)
        counts[c] = c < evaluating->classes ? evaluating->class_samples[c] : 0;
    return true;
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    SampleFormat *format = &dataset->info.format;
    format->mixes = augment_mixer(dataset->settings->augment) != NULL;
    if (format->mixes) {
        batch_add_field(format, "labels_b", PER_SAMPLE, (Shape){.type = TYPE_I32});
        batch_add_field(format, "lambdas", PER_SAMPLE, (Shape){.type = TYPE_F32});
    }
    return count_classes(dataset, request->evaluating, err);
}

static bool fill(const MicroBatch *batch, const Samples *samples, Error *err)
{
    int64_t count = batch->plan->micro_batch_size;
    int32_t *labels = micro_batch_field(batch, "labels");
    for (int64_t i = 0; i < count; i++)
        if (labels[i] != NO_TARGET)
            labels[i] = samples->labels[labels[i]];
    const SampleFormat *format = &batch->dataset->info.format;
    if (!format->mixes)
        return true;

    Mixture mixture = {count, micro_batch_field(batch, "inputs"), labels,
                       micro_batch_field(batch, "labels_b"), micro_batch_field(batch, "lambdas")};
    for (int64_t i = 0; i < count; i++) {
        mixture.labels_b[i] = labels[i];
        mixture.lambdas[i] = 1;
    }
    if (!batch->plan->training)
        return true;
    return augment_mix(mixture, format, batch->dataset->settings->augment,
                       micro_batch_rng(batch, 0), batch->workspace, err);
}

const Targets class_targets = {.label_kind = LABELS_CLASS,
                               .describe = describe,
                               .holdout_phrase = "each class",
                               .check_shape = check_shape,
                               .read = read_labels,
                               .fill = fill};
