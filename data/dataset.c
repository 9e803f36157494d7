#include "data/dataset.h"

#include "data/augment/augment.h"
#include "data/holdout.h"
#include "data/read_guard.h"
#include "data/source.h"
#include "data/splits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

const char *const split_names[SPLIT_COUNT + 1] = {"train", "valid", "test", NULL};

static int32_t largest_label(const Samples *samples)
{
    int32_t largest = NO_TARGET;
    for (int64_t i = 0; i < samples->count; i++)
        largest = samples->labels[i] > largest ? samples->labels[i] : largest;
    return largest;
}

static bool check_alike(const Samples *samples, const Samples *train, Error *err)
{
    if (!shape_equal(samples->shape, train->shape))
        return mention_refuse(err, samples->inputs_from,
                              "its samples are %s %s, but those of %s are %s %s; save every split "
                              "in one shape and type",
                              shape_text(samples->shape).text, type_name(samples->shape.type),
                              train->inputs_from.name, shape_text(train->shape).text,
                              type_name(train->shape.type));
    if (samples->value_count != train->value_count)
        return mention_refuse(err, samples->labels_from,
                              "its targets have %" PRId64 " values, but those of %s have %" PRId64
                              "; save every split with the same",
                              samples->value_count, train->labels_from.name, train->value_count);
    return true;
}

static bool open_split(Dataset *dataset, Split split, const SplitFiles *source, DataRequest request,
                       Error *err)
{
    if (!data_request_opens(&request, split)) {
        if (split == SPLIT_TRAIN)
            dataset_stand_in_for_training(dataset, &request);
        return true;
    }
    Samples *samples = &dataset->stored[split];
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    Opening opening = {dataset->settings, split, source, request,
                       split == SPLIT_TRAIN ? NULL : train};
    samples->reader = readers[dataset->settings->format];
    if (!samples->reader->open(samples, &opening, err) || !check_alike(samples, train, err))
        return false;
    int32_t largest = largest_label(samples);
    if (largest == NO_TARGET)
        return mention_refuse(err, samples->labels_from,
                              "every label is %d, so no sample has a target; label at least one",
                              NO_TARGET);
    if (!(request.targets == &value_targets))
        dataset->info.classes =
            larger(dataset->info.classes, larger(samples->classes, largest + 1));
    dataset->info.samples[split] = samples->count;
    dataset->info.ranges[split] = samples->range;
    dataset->views[split] = (View){.samples = samples};
    return true;
}

static bool hold_out(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    Samples *samples = &dataset->stored[SPLIT_TRAIN];
    int32_t *order = dataset->holdout_order = calloc(samples->count, sizeof *order);
    if (!order)
        return fail_memory(err, "no memory to split %" PRId64 " samples", samples->count);
    int64_t held;
    Holdout holdout = {samples, largest_label(samples) + 1, settings->valid.percent,
                       settings->split_seed};
    if (!holdout_choose(order, &held, &holdout, request, err))
        return false;
    if (held == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of %" PRId64 " samples holds out none, as training keeps at "
                               "least one of each class; raise the percentage or add samples",
                               settings->valid.percent, samples->count);
    dataset->info.samples[SPLIT_TRAIN] = samples->count - held;
    dataset->info.samples[SPLIT_VALID] = held;
    dataset->views[SPLIT_TRAIN] = (View){.samples = samples, .indices = order};
    dataset->views[SPLIT_VALID] =
        (View){.samples = samples, .indices = order + samples->count - held};
    return true;
}

static bool open_splits(Dataset *dataset, DataRequest request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    if ((request.targets == &value_targets) && !readers[settings->format]->regresses)
        return settings_refuse(err, &settings->origin, "format",
                               "%s data has classes, and regression needs numbers as targets; use "
                               "npy or idx, or loss.type: cross_entropy",
                               reader_names[settings->format]);
    return augment_check(settings->augment, readers[settings->format]->frames,
                         (request.targets == &value_targets), err) &&
           open_split(dataset, SPLIT_TRAIN, &settings->train, request, err) &&
           (settings->valid.percent == 0 || !data_request_opens(&request, SPLIT_TRAIN) ||
            hold_out(dataset, &request, err)) &&
           (!source_has_files(&settings->valid) ||
            open_split(dataset, SPLIT_VALID, &settings->valid, request, err)) &&
           (!source_has_files(&settings->test) ||
            open_split(dataset, SPLIT_TEST, &settings->test, request, err));
}

static bool describe_format(Dataset *dataset, Error *err)
{
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    Variants augment = dataset->settings->augment;
    if (augment.count > 0 && train->shape.rank != 3)
        return settings_refuse(err, &dataset->settings->origin, "augment",
                               "only images can be augmented, and %s holds vectors of %s features; "
                               "remove this key, or save the array as N x H x W",
                               train->inputs_from.name, shape_text(train->shape).text);
    if (!dataset_normalize(dataset, train, err))
        return false;
    SampleFormat *format = &dataset->info.format;
    format->values = train->value_count;
    format->mixes = augment_mixes(augment);
    return augment_check_sample(augment, train->shape, err);
}

static bool count_classes(Dataset *dataset, Error *err)
{
    DatasetInfo *info = &dataset->info;
    const View *train = &dataset->views[SPLIT_TRAIN];
    if (info->classes == 0)
        return true;
    info->class_names = dataset->stored[SPLIT_TRAIN].class_names;
    info->class_samples = dataset->class_samples = calloc(info->classes, sizeof(int64_t));
    if (!info->class_samples)
        return fail_memory(err, "no memory to count %" PRId64 " classes; number them from 0",
                           info->classes);
    for (int64_t i = 0; i < info->samples[SPLIT_TRAIN]; i++) {
        int32_t label = train->samples->labels[view_index(train, i)];
        if (label != NO_TARGET)
            dataset->class_samples[label]++;
    }
    return true;
}

static bool apply_error_policy(Dataset *dataset, Error *err)
{
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (dataset->settings->on_error == ON_ERROR_REPLACE && dataset->views[split].samples &&
            !dataset_tolerate_damage(dataset, split, err))
            return false;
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
        if (samples->values)
            hash = XXH3_64bits_withSeed(
                samples->values, samples->count * samples->value_count * sizeof(float), hash);
        if (view.indices)
            hash = XXH3_64bits_withSeed(view.indices,
                                        dataset->info.samples[split] * sizeof(int32_t), hash);
    }
    return hash;
}

static bool open_arrays(Dataset *dataset, DataRequest request, Error *err)
{
    if (!open_splits(dataset, request, err) || !describe_format(dataset, err) ||
        !count_classes(dataset, err) || !apply_error_policy(dataset, err))
        return false;
    dataset_recall_class_samples(dataset, request.scoring);
    dataset->info.fingerprint = fingerprint(dataset);
    dataset->info.holdout_fingerprint = dataset_holdout_fingerprint(dataset);
    return true;
}

typedef struct OpenTask {
    Dataset *dataset;
    DataRequest request;
} OpenTask;

static bool open_any(void *subject, Error *err)
{
    const OpenTask *task = subject;
    Dataset *dataset = task->dataset;
    bool opened =
        data_is_text(dataset->settings)
            ? text_open(&dataset->text, &dataset->info, dataset->settings, &task->request, err)
            : open_arrays(dataset, task->request, err);
    /* A change may also be why a file looked damaged. */
    return data_files_check(&dataset->files, err) && opened;
}

bool dataset_open(Dataset **dataset, const DataSettings *settings, DataRequest request, Error *err)
{
    *dataset = NULL;
    Dataset *opened = calloc(1, sizeof *opened);
    if (!opened)
        return fail_memory(err, "no memory to open the data set");
    opened->settings = settings;
    opened->info.notes.arena = opened->files.arena = &opened->arena;
    request.files = &opened->files;
    request.notes = &opened->info.notes;
    opened->report_damage = request.report_damage;
    if (!read_guard_run(&opened->files, open_any, &(OpenTask){opened, request}, err)) {
        dataset_free(opened);
        return false;
    }
    *dataset = opened;
    return true;
}

void dataset_free(Dataset *dataset)
{
    if (!dataset)
        return;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        samples_close(&dataset->stored[split]);
        free(dataset->views[split].reported);
    }
    text_close(&dataset->text);
    free(dataset->holdout_order);
    free(dataset->class_samples);
    free(dataset->scale_and_shift);
    arena_free(&dataset->arena);
    free(dataset);
}

const DatasetInfo *dataset_info(const Dataset *dataset)
{
    return &dataset->info;
}

DataFile *dataset_files(int64_t *count, Arena *arena, const Dataset *dataset)
{
    DataFile *files = NULL;
    *count = 0;
    for (int i = 0; i < dataset->files.count; i++) {
        DataFile file = *dataset->files.items[i];
        if (file.cache_inode)
            continue;
        file.path = arena_format(arena, "%s", file.path);
        ARENA_APPEND(arena, files, *count, file);
    }
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        for (int64_t i = 0; i < samples->count && samples->reader->file_of; i++)
            ARENA_APPEND(arena, files, *count, samples->reader->file_of(arena, samples, i));
    }
    return files;
}

bool dataset_check_labels(const Dataset *dataset, int64_t outputs, Error *err)
{
    if (data_is_text(dataset->settings))
        return text_check_ids(&dataset->text, outputs, err);
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        if (samples->classes > outputs)
            return mention_refuse(err, samples->labels_from,
                                  "it has %" PRId64 " classes, but the model has %" PRId64
                                  " outputs; give the model %" PRId64 " outputs",
                                  samples->classes, outputs, dataset->info.classes);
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
