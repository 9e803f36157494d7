#include "model/snapshot.h"

#include "base/random.h"

#include <stdlib.h>

bool snapshot_new(Snapshot *snapshot, const Model *model, int slots, Error *err)
{
    *snapshot = (Snapshot){
        .state = {.fraction_bits = MAX_FRACTION_BITS},
        .weights = calloc(model->chunks * CHUNK, sizeof(float)),
        .running = calloc(model->measures, sizeof(float)),
    };
    bool allocated = snapshot->weights && snapshot->running;
    for (int i = 0; i < slots; i++) {
        snapshot->slots[i] = calloc(model->chunks * CHUNK, sizeof(float));
        allocated = allocated && snapshot->slots[i];
    }
    if (allocated)
        return true;
    snapshot_free(snapshot);
    return fail_memory(err, "the host has no memory for a copy of the weights");
}

void snapshot_free(Snapshot *snapshot)
{
    free(snapshot->weights);
    free(snapshot->running);
    for (int i = 0; i < MAX_SLOTS; i++)
        free(snapshot->slots[i]);
    *snapshot = (Snapshot){0};
}

float *snapshot_values(const Snapshot *snapshot, const Weight *weight)
{
    return (weight->kind == WEIGHT_PARAMETER ? snapshot->weights : snapshot->running) +
           weight->offset;
}

void snapshot_initialize(Snapshot *snapshot, const Model *model, uint64_t seed)
{
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->kind == WEIGHT_COUNTER)
            continue;
        float *values = snapshot_values(snapshot, weight);
        int64_t count = shape_elements(weight->shape);
        for (int64_t first = 0; first < count; first += 4) {
            RandomWords random =
                random_words(seed, random_stream(PURPOSE_WEIGHTS, w), 0, 0, (uint32_t)(first / 4));
            for (int64_t i = first; i < smaller(first + 4, count); i++)
                values[i] =
                    (float)(weight->start.centre +
                            weight->start.spread * (2 * random_unit(random.word[i % 4]) - 1));
        }
    }
}

const Weight *snapshot_find_not_finite(const Snapshot *snapshot, const Model *model)
{
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        int64_t count = weight->kind == WEIGHT_COUNTER ? 0 : shape_elements(weight->shape);
        const float *values = snapshot_values(snapshot, weight);
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(values[i]))
                return weight;
    }
    return NULL;
}
