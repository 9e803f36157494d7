/* Opens the splits of a source of labelled samples, and holds out those for validation. */
#include "data/dataset_private.h"
#include "data/holdout.h"
#include "data/text/listing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

static bool check_alike(const Samples *samples, const Samples *train, Error *err)
{
    if (!shape_equal(samples->shape, train->shape))
        return file_ref_refuse(err, samples->inputs_from,
                               "its samples are %s %s, but those of %s are %s %s; save every split "
                               "in one shape and type",
                               shape_text(samples->shape).text, type_name(samples->shape.type),
                               train->inputs_from.name, shape_text(train->shape).text,
                               type_name(train->shape.type));
    if (samples->value_count != train->value_count)
        return file_ref_refuse(err, samples->labels_from,
                               "its targets have %" PRId64 " values, but those of %s have %" PRId64
                               "; save every split with the same",
                               samples->value_count, train->labels_from.name, train->value_count);
    return true;
}

static bool complete_targets(Samples *samples, const DataRequest *request, Error *err)
{
    return !request->targets->complete || request->targets->complete(samples, request, err);
}

/* In place of a training set that evaluation does not open: one with no samples, but with the
 * shape and the classes that the other splits are read by. */
static bool stand_in_for_training(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    const EvalRequest *evaluating = request->evaluating;
    Samples *train = &dataset->stored[SPLIT_TRAIN];
    *train = (Samples){.shape = evaluating->shape,
                       .classes = evaluating->classes,
                       .class_names = evaluating->class_names,
                       .features = request->features,
                       .inputs_from = {.name = "the training set"},
                       .labels_from = {.name = "the training set"}};
    if (dataset->source->decodes_images)
        train->shape = SHAPE(evaluating->shape.type, settings->size.height, settings->size.width,
                             settings->channels);
    return complete_targets(train, request, err);
}

static bool open_split(Dataset *dataset, const OpenArgs *args, Error *err)
{
    Samples *samples = &dataset->stored[args->split];
    samples->source = dataset->source;
    if (!samples->source->open(samples, args, err))
        return false;
    if (!complete_targets(samples, &args->request, err))
        return false;
    if (args->train && !check_alike(samples, args->train, err))
        return false;
    for (int64_t i = 0; i < samples->count; i++)
        samples->label_limit = larger(samples->label_limit, samples->labels[i] + 1);
    if (samples->label_limit == 0)
        return file_ref_refuse(err, samples->labels_from,
                               "every label is %d, so no sample has a target; label at least one",
                               NO_TARGET);
    dataset->info.samples[args->split] = samples->count;
    dataset->info.ranges[args->split] = samples->stats.range;
    dataset->views[args->split] = (View){.samples = samples};
    return true;
}

static bool check_folds(const DataSettings *settings, Error *err)
{
    const Origin *origin = &settings->origin;
    if (!settings->folds)
        return !settings_given(origin, "fold") ||
               settings_refuse(err, origin, "fold",
                               "there are no folds; set data.folds, such as 5");
    if (settings->valid.percent > 0 || split_has_files(&settings->valid))
        return settings_refuse(err, origin, "folds",
                               "a fold is the validation set, and data.valid is another; set one "
                               "of the two to null");
    if (settings->fold >= settings->folds)
        return settings_refuse(err, origin, "fold", "%" PRId64 " folds are numbered 0 to %" PRId64,
                               settings->folds, settings->folds - 1);
    return true;
}

static bool refuse_holdout(const DataSettings *settings, const Samples *samples, Error *err)
{
    ShortText units = samples->groups.of_sample ? counted(samples->groups.count, "group")
                                                : short_text("%" PRId64 " samples", samples->count);
    if (settings->folds)
        return settings_refuse(err, &settings->origin, "folds",
                               "%s are too few for %" PRId64
                               " folds, with any copies together; use fewer folds",
                               units.text, settings->folds);
    return settings_refuse(err, &settings->origin, "valid",
                           "%g%% of %s holds out none, as training keeps at least one of each "
                           "class, and any copies of it; raise the percentage or add samples",
                           settings->valid.percent, units.text);
}

static bool hold_out(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    Samples *samples = &dataset->stored[SPLIT_TRAIN];
    int32_t *order = dataset->holdout_order = calloc(samples->count, sizeof *order);
    if (!order)
        return fail_memory(err, "no memory to split %" PRId64 " samples", samples->count);
    int64_t held;
    double percent = settings->folds ? 100 / (double)settings->folds : settings->valid.percent;
    Holdout holdout = {samples,
                       samples->label_limit,
                       percent,
                       settings->split_seed,
                       (int)settings->folds,
                       (int)settings->fold};
    if (!holdout_choose(order, &held, &holdout, request, err))
        return false;
    free(samples->keys);
    samples->keys = NULL;
    if (held == 0 || held == samples->count)
        return refuse_holdout(settings, samples, err);
    dataset->info.samples[SPLIT_TRAIN] = samples->count - held;
    dataset->info.samples[SPLIT_VALID] = held;
    dataset->views[SPLIT_TRAIN] = (View){.samples = samples, .indices = order};
    dataset->views[SPLIT_VALID] =
        (View){.samples = samples, .indices = order + samples->count - held};
    return true;
}

static bool open_training(Dataset *dataset, const OpenArgs *args, Error *err)
{
    if (!data_request_opens(&args->request, SPLIT_TRAIN))
        return stand_in_for_training(dataset, &args->request, err);
    if (!open_split(dataset, args, err))
        return false;
    if (data_holds_out(args->settings) && !hold_out(dataset, &args->request, err))
        return false;
    const View *kept = &dataset->views[SPLIT_TRAIN];
    return !dataset->source->fit ||
           dataset->source->fit(kept->samples, kept->indices, dataset->info.samples[SPLIT_TRAIN],
                                args, err);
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
        uint64_t facts[] = {split,         samples->stats.fingerprint,
                            shape.type,    shape.dims[0],
                            shape.dims[1], shape.dims[2]};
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

/* Without a training set, the one split that is open decides all that it would have. */
static bool fit_to_pretrained(Dataset *dataset, const DataRequest *request, Error *err)
{
    Samples *train = &dataset->stored[SPLIT_TRAIN];
    Samples *samples = dataset->views[request->evaluating->split].samples;
    if (dataset->source->fit && !samples->features)
        return settings_refuse(err, &dataset->settings->origin, "columns",
                               "model.weights were not trained on a table, so they do not tell how "
                               "to encode one; give their inputs as format: npy");
    if (!samples_match_classes(samples, request, err))
        return false;
    train->shape = samples->shape;
    train->value_count = samples->value_count;
    train->classes = samples->classes;
    train->class_names = samples->class_names;
    return true;
}

bool splits_open(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    if (!check_folds(settings, err))
        return false;
    TextFiles tables[SPLIT_COUNT] = {0};
    if (data_is_table(settings) &&
        !split_files_list(tables, settings, request, &dataset->arena, err))
        return false;
    OpenArgs args = {settings, SPLIT_TRAIN, &settings->train, *request, NULL, &tables[SPLIT_TRAIN],
                     tables};
    if (!open_training(dataset, &args, err))
        return false;
    const Samples *train = &dataset->stored[SPLIT_TRAIN];
    bool is_pretrained = request->evaluating && request->evaluating->is_pretrained;
    for (Split split = SPLIT_VALID; split < SPLIT_COUNT; split++) {
        const SplitFiles *files = split == SPLIT_VALID ? &settings->valid : &settings->test;
        const Samples *pattern = is_pretrained ? NULL : train;
        args = (OpenArgs){settings, split, files, *request, pattern, &tables[split], tables};
        bool opens = split_has_files(files) && data_request_opens(request, split);
        if (opens && !open_split(dataset, &args, err))
            return false;
        bool is_joined = split == SPLIT_VALID && data_joins_copies(settings);
        bool may_be_copies = dataset->source->decodes_images && !request->evaluating && !is_joined;
        if (may_be_copies && !image_copies_report(dataset, split, request, err))
            return false;
    }
    if (is_pretrained && !fit_to_pretrained(dataset, request, err))
        return false;
    DatasetInfo *info = &dataset->info;
    info->features = train->features;
    info->fingerprint = fingerprint(dataset);
    /* The shape is left out, as images that are evaluated at another size are the same ones. */
    const View *held = &dataset->views[SPLIT_VALID];
    if (held->indices)
        info->holdout_fingerprint =
            XXH3_64bits_withSeed(held->indices, info->samples[SPLIT_VALID] * sizeof(int32_t),
                                 held->samples->stats.fingerprint);
    return true;
}

bool splits_check_labels(const Dataset *dataset, int64_t outputs, Error *err)
{
    for (int split = 0; split < SPLIT_COUNT; split++) {
        const Samples *samples = &dataset->stored[split];
        if (samples->classes > outputs)
            return file_ref_refuse(err, samples->labels_from,
                                   "it has %" PRId64 " classes, but the model has %" PRId64
                                   " outputs; give the model %" PRId64 " outputs",
                                   samples->classes, outputs, dataset->info.classes);
        for (int64_t i = 0; i < samples->count; i++)
            if (samples->labels[i] >= outputs)
                return file_ref_refuse(err, samples->labels_from,
                                       "sample %" PRId64 " has the label %d, but the model's "
                                       "outputs are 0 to %" PRId64 "; give the model %" PRId64
                                       " outputs, or number the classes from 0",
                                       i, samples->labels[i], outputs - 1, dataset->info.classes);
    }
    return true;
}

const char *dataset_sample_name(Arena *arena, const Dataset *dataset, Split split, int64_t index)
{
    const View *view = &dataset->views[split];
    const Samples *samples = view->samples;
    index = view_index(view, index);
    if (samples->source->name_of)
        return samples->source->name_of(arena, samples, index);
    if (samples->source->file_of)
        return samples->source->file_of(arena, samples, index).path;
    return arena_format(arena, "%s[%" PRId64 "]", samples->inputs_from.name, index);
}
