/* The targets of regression: the field "values", f32[samples, values]. Each label is 0. */
#include "data/augment/augment.h"
#include "data/dataset_private.h"
#include "data/sources/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool check(const DataSettings *settings, Error *err)
{
    const Source *source = data_source(settings);
    if (!source->has_numeric_targets)
        return settings_refuse(err, &settings->origin, "format",
                               "%s data has classes, and regression needs numbers as targets; use "
                               "npy or idx, or loss.type: cross_entropy",
                               source->name);
    const Origin *mixer = augment_mixer(settings->augment);
    if (mixer)
        return settings_refuse(err, mixer, NULL,
                               "it shares a target between two classes, and regression has none; "
                               "remove it");
    return true;
}

static bool check_shape(Shape shape, Error *err)
{
    return shape.rank == 1 || shape.rank == 2 ||
           refuse(err, "its shape is %s, but targets are N or N x K; save y.reshape(len(y), -1)",
                  shape_text(shape).text);
}

static bool read_values(Samples *samples, const Array *targets, Error *err)
{
    int64_t count = samples->count;
    int64_t width = samples->value_count = shape_elements(targets->shape) / count;
    samples->values = calloc(count * width, sizeof *samples->values);
    if (!samples->values)
        return fail_memory(err, "no memory for %s targets", shape_text(targets->shape).text);
    for (int64_t i = 0; i < count; i++) {
        float *row = samples->values + i * width;
        for (int64_t j = 0; j < width; j++)
            row[j] =
                (float)array_value(targets, targets->fortran_order ? j * count + i : i * width + j);
        if (!sample_check_finite(row, SHAPE(TYPE_F32, width), i, err))
            return file_ref_fail(err, samples->labels_from);
    }
    return true;
}

/* Without a file of targets, a sample's class number is its value. */
static bool complete(Samples *samples, const DataRequest *request, Error *err)
{
    if (samples->count == 0) /* a stand-in for the training set */
        samples->value_count = request->evaluating->outputs;
    if (samples->count == 0 || samples->values)
        return true;
    samples->value_count = 1;
    samples->values = calloc(samples->count, sizeof *samples->values);
    if (!samples->values)
        return fail_memory(err, "no memory for the targets");
    for (int64_t i = 0; i < samples->count; i++) {
        samples->values[i] = (float)samples->labels[i];
        samples->labels[i] = 0;
    }
    return true;
}

/* A head starts near 0, and a rate for fine-tuning does not take it far. A table of features
 * standardises its own targets. */
static void warn_of_large_targets(const Samples *train, const DataRequest *request)
{
    enum { LARGE = 30 };
    int64_t count = train->count * train->value_count;
    double sum = 0;
    for (int64_t i = 0; train->rows && !train->features && i < count; i++)
        sum += fabsf(train->values[i]);
    if (sum > LARGE * (double)count && request->warnings && !request->evaluating)
        warnings_add(request->warnings,
                     "the targets average %.3g in size, which a model that starts near 0 is slow "
                     "to reach; scale them to about 1",
                     sum / (double)count);
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    (void)err;
    warn_of_large_targets(&dataset->stored[SPLIT_TRAIN], request);
    SampleFormat *format = &dataset->info.format;
    format->values = dataset->stored[SPLIT_TRAIN].value_count;
    dataset->info.class_names = dataset->stored[SPLIT_TRAIN].class_names;
    dataset->info.targets_text =
        arena_format(&dataset->arena, "%s each", counted(format->values, "target").text);
    batch_add_field(format, "values", PER_SAMPLE, SHAPE(TYPE_F32, format->values));
    return true;
}

static bool fill(const MicroBatch *batch, const Samples *samples, Error *err)
{
    (void)err;
    int32_t *labels = micro_batch_field(batch, "labels");
    float *row = micro_batch_field(batch, "values");
    int64_t width = samples->value_count;
    for (int64_t i = 0; i < batch->plan->micro_batch_size; i++, row += width) {
        if (labels[i] == NO_TARGET) {
            memset(row, 0, width * sizeof *row);
        } else {
            memcpy(row, samples->values + labels[i] * width, width * sizeof *row);
            labels[i] = 0;
            for (int j = 0; j < smaller(width, samples->target_scales.count); j++) {
                const Feature *scale = &samples->target_scales.items[j];
                row[j] = (float)((row[j] - scale->mean) / scale->std);
            }
        }
    }
    return true;
}

void dataset_restore_units(float *outputs, float *values, Shape rows, const Dataset *dataset,
                           Split split)
{
    const View *view = &dataset->views[split];
    int64_t width = shape_columns(rows);
    if (!view->samples || view->samples->target_scales.count != width)
        return;
    const Feature *scales = view->samples->target_scales.items;
    for (int64_t i = 0; i < shape_rows(rows); i++) {
        for (int64_t j = 0; j < width; j++)
            outputs[i * width + j] =
                (float)(outputs[i * width + j] * scales[j].std + scales[j].mean);
        if (values)
            memcpy(values + i * width, view->samples->values + view_index(view, i) * width,
                   width * sizeof *values);
    }
}

const Targets value_targets = {.label_kind = LABELS_NUMBERS,
                               .check = check,
                               .describe = describe,
                               .holdout_phrase = "the samples",
                               .check_shape = check_shape,
                               .read = read_values,
                               .complete = complete,
                               .fill = fill};
