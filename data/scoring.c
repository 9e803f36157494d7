/* What lets a run's weights be scored with only a part of its data. */
#include "data/splits.h"

#include <xxhash.h>

void dataset_stand_in_for_training(Dataset *dataset, const DataRequest *request)
{
    const DataSettings *settings = dataset->settings;
    const Scoring *scoring = request->scoring;
    Samples *train = &dataset->stored[SPLIT_TRAIN];
    *train = (Samples){
        .shape = scoring->shape,
        .value_count = (request->targets == &value_targets) ? scoring->outputs : 0,
        .classes = scoring->classes,
        .class_names = scoring->class_names,
        .inputs_from = {.name = "the training set"},
        .labels_from = {.name = "the training set"},
    };
    if (readers[settings->format]->frames)
        train->shape = SHAPE(scoring->shape.type, settings->size.height, settings->size.width,
                             settings->channels);
    dataset->info.classes = scoring->classes;
}

void dataset_recall_class_samples(Dataset *dataset, const Scoring *scoring)
{
    for (int64_t c = 0; scoring && scoring->class_samples && c < dataset->info.classes; c++)
        dataset->class_samples[c] = c < scoring->classes ? scoring->class_samples[c] : 0;
}

/* The shape is left out, as images that are scored at another size are still the same ones. */
uint64_t dataset_holdout_fingerprint(const Dataset *dataset)
{
    const View *held = &dataset->views[SPLIT_VALID];
    if (!held->indices)
        return 0;
    return XXH3_64bits_withSeed(held->indices, dataset->info.samples[SPLIT_VALID] * sizeof(int32_t),
                                held->samples->fingerprint);
}
