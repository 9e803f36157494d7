/* Any number of classes for each sample: the field "values", f32[samples, classes], with 1 for each
 * class that it has and 0 for the others. Each label is 0. Where the source gives one class for
 * each sample, that is its set. */
#include "data/augment/augment.h"
#include "data/dataset_private.h"

#include <inttypes.h>
#include <string.h>

static bool check(const DataSettings *settings, Error *err)
{
    const Origin *mixer = augment_mixer(settings->augment);
    return !mixer || settings_refuse(err, mixer, NULL,
                                     "it shares a target between two classes, and in multilabel "
                                     "each class is there or not; remove it");
}

static bool check_shape(Shape shape, Error *err)
{
    bool fits = shape.rank == 1 || (shape.rank == 2 && shape.dims[1] <= MAX_COLUMNS);
    return fits || refuse(err,
                          "its shape is %s, but multilabel needs N x K, with a 0 or 1 for each of "
                          "up to %d classes; save it so",
                          shape_text(shape).text, MAX_COLUMNS);
}

static bool read_sets(Samples *samples, const struct Array *targets, Error *err)
{
    if (!value_targets.read(samples, targets, err))
        return false;
    int64_t classes = samples->classes = samples->value_count;
    for (int64_t i = 0; i < samples->count * classes; i++)
        if (samples->values[i] != 0 && samples->values[i] != 1)
            return file_ref_refuse(err, samples->labels_from,
                                   "sample %" PRId64 " has %g, but multilabel needs a 0 or 1 for "
                                   "each class; for class numbers, set task: classification",
                                   i / classes, samples->values[i]);
    return true;
}

static bool complete(Samples *samples, const DataRequest *request, Error *err)
{
    (void)err;
    if (samples->count == 0) /* a stand-in for the training set */
        samples->classes = request->evaluating->outputs;
    for (int64_t i = 0; !samples->values && i < samples->count; i++)
        samples->classes = larger(samples->classes, samples->labels[i] + 1);
    samples->value_count = samples->classes;
    return true;
}

static void copy_set(float *row, const Samples *samples, int64_t index)
{
    int64_t classes = samples->value_count;
    if (samples->values) {
        memcpy(row, samples->values + index * classes, classes * sizeof *row);
    } else {
        memset(row, 0, classes * sizeof *row);
        row[samples->labels[index]] = 1;
    }
}

static void count_classes(Dataset *dataset, const EvalRequest *evaluating)
{
    DatasetInfo *info = &dataset->info;
    /* Balanced weights stay those of training. */
    if (evaluating && evaluating->class_samples && evaluating->classes == info->classes) {
        info->class_samples = evaluating->class_samples;
        info->counted_samples = evaluating->counted_samples;
        return;
    }
    const View *train = &dataset->views[SPLIT_TRAIN];
    int64_t *counts = ARENA_NEW(&dataset->arena, int64_t, info->classes);
    float *row = ARENA_NEW(&dataset->arena, float, info->classes);
    for (int64_t i = 0; i < info->samples[SPLIT_TRAIN]; i++) {
        copy_set(row, train->samples, view_index(train, i));
        for (int64_t c = 0; c < info->classes; c++)
            counts[c] += row[c] != 0;
    }
    info->class_samples = counts;
    info->counted_samples = info->samples[SPLIT_TRAIN];
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    (void)err;
    DatasetInfo *info = &dataset->info;
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    info->classes = info->format.values = train->classes;
    info->class_names = train->class_names;
    info->targets_text =
        arena_format(&dataset->arena, "any of %s each", counted(info->classes, "class").text);
    batch_add_field(&info->format, "values", PER_SAMPLE, SHAPE(TYPE_F32, info->classes));
    count_classes(dataset, request->evaluating);
    return true;
}

static bool fill(const MicroBatch *batch, const Samples *samples, Error *err)
{
    (void)err;
    int32_t *labels = micro_batch_field(batch, "labels");
    float *row = micro_batch_field(batch, "values");
    for (int64_t i = 0; i < batch->plan->micro_batch_size; i++, row += samples->value_count) {
        if (labels[i] == NO_TARGET) {
            memset(row, 0, samples->value_count * sizeof *row);
        } else {
            copy_set(row, samples, labels[i]);
            labels[i] = 0;
        }
    }
    return true;
}

const Targets set_targets = {.label_kind = LABELS_SET,
                             .check = check,
                             .describe = describe,
                             .holdout_phrase = "the samples",
                             .check_shape = check_shape,
                             .read = read_sets,
                             .complete = complete,
                             .fill = fill};
