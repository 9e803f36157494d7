/* The targets of regression: the field "values", f32[samples, values]. Each label is 0. */
#include "data/augment/augment.h"
#include "data/dataset_private.h"
#include "data/sources/array.h"
#include "data/table/feature_column.h"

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

TargetScales dataset_fit_target_scales(Arena *arena, const Dataset *dataset)
{
    const View *kept = &dataset->views[SPLIT_TRAIN];
    const Samples *samples = kept->samples;
    int width = (int)samples->value_count;
    TargetScales scales = {{width, ARENA_NEW(arena, double, width)},
                           {width, ARENA_NEW(arena, double, width)}};
    ScratchArena scratch = {0};
    FeatureColumn column = {.cells = ARENA_NEW(&scratch, double, samples->count)};
    for (int j = 0; j < width; j++) {
        for (int64_t i = 0; i < samples->count; i++)
            column.cells[i] = samples->values[i * width + j];
        Feature fitted = {0};
        feature_column_fit_numbers(&fitted, &column,
                                   (Kept){kept->indices, dataset->info.samples[SPLIT_TRAIN]});
        scales.mean.values[j] = fitted.mean;
        scales.std.values[j] = fitted.std;
    }
    return scales;
}

void dataset_scale_targets(Dataset *dataset, TargetScales scales)
{
    Features each = {scales.mean.count, ARENA_NEW(&dataset->arena, Feature, scales.mean.count)};
    for (int j = 0; j < each.count; j++)
        each.items[j] = (Feature){.mean = scales.mean.values[j], .std = scales.std.values[j]};
    for (Split split = 0; split < SPLIT_COUNT; split++)
        dataset->stored[split].target_scales = each;
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    (void)request, (void)err;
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
