#include "data/dataset.h"

#include "data/holdout.h"
#include "data/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

const char *const split_names[SPLIT_COUNT + 1] = {"train", "valid", "test", NULL};

/* A split's samples: all of a source's, or those at `indices`. */
typedef struct View {
    const Samples *samples;
    const int32_t *indices;
} View;

struct Dataset {
    const DataSettings *settings;
    const Reader *reader;
    DatasetInfo info;
    Samples stored[SPLIT_COUNT]; /* empty for a split with no source of its own */
    View views[SPLIT_COUNT];
    int32_t *holdout_order;
    float *scale_and_shift;
};

static int32_t largest_label(const Samples *samples)
{
    int32_t largest = NO_TARGET;
    for (int64_t i = 0; i < samples->count; i++)
        largest = samples->labels[i] > largest ? samples->labels[i] : largest;
    return largest;
}

static bool open_split(Dataset *dataset, Split split, const Source *source, Error *err)
{
    Samples *samples = &dataset->stored[split];
    if (!dataset->reader->open(samples, dataset->settings, source, err))
        return false;
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    if (!shape_equal(samples->shape, train->shape))
        return mention_refuse(err, samples->inputs_from,
                              "its samples are %s %s, but those of %s are %s %s; save every split "
                              "in one shape and type",
                              shape_text(samples->shape).text, type_name(samples->shape.type),
                              train->inputs_from.name, shape_text(train->shape).text,
                              type_name(train->shape.type));
    int32_t largest = largest_label(samples);
    if (largest == NO_TARGET)
        return mention_refuse(err, samples->labels_from,
                              "every label is %d, so no sample has a target; label at least one",
                              NO_TARGET);
    dataset->info.classes = larger(dataset->info.classes, largest + 1);
    dataset->info.samples[split] = samples->count;
    dataset->views[split] = (View){samples, NULL};
    return true;
}

static bool hold_out(Dataset *dataset, Error *err)
{
    const DataSettings *settings = dataset->settings;
    const Samples *samples = &dataset->stored[SPLIT_TRAIN];
    int32_t *order = dataset->holdout_order = calloc(samples->count, sizeof *order);
    if (!order)
        return fail_memory(err, "no memory to split %" PRId64 " samples", samples->count);
    int64_t held;
    if (!holdout_choose(order, &held, samples, settings->valid.percent, settings->split_seed, err))
        return false;
    if (held == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of %" PRId64 " samples holds out none, as training keeps at "
                               "least one of each class; raise the percentage or add samples",
                               settings->valid.percent, samples->count);
    dataset->info.samples[SPLIT_TRAIN] = samples->count - held;
    dataset->info.samples[SPLIT_VALID] = held;
    dataset->views[SPLIT_TRAIN] = (View){samples, order};
    dataset->views[SPLIT_VALID] = (View){samples, order + samples->count - held};
    return true;
}

static bool open_splits(Dataset *dataset, Error *err)
{
    const DataSettings *settings = dataset->settings;
    return open_split(dataset, SPLIT_TRAIN, &settings->train, err) &&
           (settings->valid.percent == 0 || hold_out(dataset, err)) &&
           (!settings->valid.images.text ||
            open_split(dataset, SPLIT_VALID, &settings->valid, err)) &&
           (!settings->test.images.text || open_split(dataset, SPLIT_TEST, &settings->test, err));
}

static bool check_augment(const Dataset *dataset, Error *err)
{
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    if (dataset->settings->augment.count == 0 || train->shape.rank == 3)
        return true;
    return settings_refuse(err, &dataset->settings->origin, "augment",
                           "only images can be augmented, and %s holds vectors of %s features; "
                           "remove this key, or save the array as N x H x W",
                           train->inputs_from.name, shape_text(train->shape).text);
}

static bool check_statistic(const Dataset *dataset, const char *key, Numbers numbers, Error *err)
{
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    int64_t columns = shape_columns(train->shape);
    if (numbers.count == 1 || numbers.count == columns)
        return true;
    const char *unit = train->shape.rank == 3 ? "channel" : "feature";
    return settings_refuse(err, &dataset->settings->normalize.origin, key,
                           "%d numbers for the %" PRId64 " %s%s of %s; give one, or one per %s",
                           numbers.count, columns, unit, columns == 1 ? "" : "s",
                           train->inputs_from.name, unit);
}

static double statistic_at(Numbers numbers, int64_t column)
{
    return numbers.values[numbers.count == 1 ? 0 : column];
}

/* (stored / white - mean) / std = stored * scale + shift */
static bool describe_format(Dataset *dataset, Error *err)
{
    const Normalize *normalize = &dataset->settings->normalize;
    if (!check_statistic(dataset, "mean", normalize->mean, err) ||
        !check_statistic(dataset, "std", normalize->std, err))
        return false;
    Shape shape = dataset->stored[SPLIT_TRAIN].shape;
    int64_t columns = shape_columns(shape);
    float *scale = dataset->scale_and_shift = calloc(2 * columns, sizeof *scale);
    if (!scale)
        return fail_memory(err, "no memory to normalise %" PRId64 " features", columns);
    float *shift = scale + columns;
    double white = shape.type == TYPE_U8 ? UINT8_MAX : shape.type == TYPE_U16 ? UINT16_MAX : 1;
    for (int64_t i = 0; i < columns; i++) {
        double mean = statistic_at(normalize->mean, i);
        double std = statistic_at(normalize->std, i);
        scale[i] = (float)(1 / (white * std));
        shift[i] = (float)((0 - mean) / std);
        if (!isnormal(scale[i]) || !isfinite(shift[i]))
            return settings_refuse(err, &dataset->settings->origin, "normalize",
                                   "a mean of %g with a std of %g is past the range of float32; "
                                   "for a constant channel or feature, give a std of 1",
                                   mean, std);
    }
    dataset->info.format = (SampleFormat){shape, scale, shift};
    return true;
}

static uint64_t fingerprint(const Dataset *dataset)
{
    uint64_t hash = 0;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        View view = dataset->views[split];
        if (!view.samples)
            continue;
        const Samples *samples = view.samples;
        Shape shape = samples->shape;
        uint64_t facts[] = {split,         samples->fingerprint, shape.type,
                            shape.dims[0], shape.dims[1],        shape.dims[2]};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
        hash = XXH3_64bits_withSeed(samples->labels, samples->count * sizeof(int32_t), hash);
        if (view.indices)
            hash = XXH3_64bits_withSeed(view.indices,
                                        dataset->info.samples[split] * sizeof(int32_t), hash);
    }
    return hash;
}

bool dataset_open(Dataset **dataset, const DataSettings *settings, const Commons *commons,
                  Error *err)
{
    *dataset = NULL;
    Dataset *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_memory(err, "no memory to open the data set");
    opened->settings = settings;
    opened->reader = readers[settings->format];
    for (int split = 0; split < SPLIT_COUNT; split++)
        opened->stored[split].commons = commons;
    if (!open_splits(opened, err) || !check_augment(opened, err) || !describe_format(opened, err)) {
        dataset_free(opened);
        return false;
    }
    opened->info.fingerprint = fingerprint(opened);
    *dataset = opened;
    return true;
}

void dataset_free(Dataset *dataset)
{
    if (!dataset)
        return;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (dataset->stored[split].state)
            dataset->reader->close(dataset->stored[split].state);
        free(dataset->stored[split].labels);
    }
    free(dataset->holdout_order);
    free(dataset->scale_and_shift);
    free(dataset);
}

const DatasetInfo *dataset_info(const Dataset *dataset)
{
    return &dataset->info;
}

const DataSettings *dataset_settings(const Dataset *dataset)
{
    return dataset->settings;
}

bool dataset_check_labels(const Dataset *dataset, int64_t outputs, Error *err)
{
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        for (int64_t i = 0; i < samples->count; i++)
            if (samples->labels[i] >= outputs)
                return mention_refuse(err, samples->labels_from,
                                      "sample %" PRId64 " has the label %d, but the model's "
                                      "outputs are 0 to %" PRId64 "; give the model %" PRId64
                                      " outputs, or number the classes from 0",
                                      i, samples->labels[i], outputs - 1, dataset->info.classes);
    }
    return true;
}

bool dataset_load(void *sample, int32_t *label, const Dataset *dataset, Split split, int64_t index,
                  Error *err)
{
    View view = dataset->views[split];
    int64_t stored = view.indices ? view.indices[index] : index;
    *label = view.samples->labels[stored];
    return dataset->reader->load(sample, view.samples, stored, err);
}
