#include "model/snapshot.h"

#include "base/random.h"

#include <stdlib.h>

bool snapshot_new(Snapshot *snapshot, const Model *model, int slots, Error *err)
{
    *snapshot = (Snapshot){
        .state = {.fraction_bits = MAX_FRACTION_BITS},
        .weights = calloc(model->chunks * CHUNK, sizeof(float)),
        .frozen = calloc(model->frozen_chunks * CHUNK + 1, sizeof(float)),
        .running = calloc(model->measures, sizeof(float)),
    };
    bool allocated = snapshot->weights && snapshot->frozen && snapshot->running;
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
    free(snapshot->frozen);
    free(snapshot->running);
    for (int i = 0; i < MAX_SLOTS; i++)
        free(snapshot->slots[i]);
    *snapshot = (Snapshot){0};
}

float *snapshot_values(const Snapshot *snapshot, const Weight *weight)
{
    if (weight->kind == WEIGHT_PARAMETER)
        return snapshot->weights + weight->offset;
    return (weight->kind == WEIGHT_FROZEN ? snapshot->frozen : snapshot->running) + weight->offset;
}

/* Element `lane` of four. Normal ones come in pairs, by Box and Muller's method. */
static float draw(Start start, RandomWords random, int lane)
{
    double unit = 2 * random_unit(random.word[lane]) - 1;
    if (start.is_normal) {
        double angle = 2 * M_PI * random_unit(random.word[lane | 1]);
        unit = sqrt(-2 * log(random_unit(random.word[lane & 2]))) * (lane % 2 ? sin : cos)(angle);
    }
    return (float)(start.centre + start.spread * unit);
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
            for (int lane = 0; lane < smaller(4, count - first); lane++)
                values[first + lane] = draw(weight->start, random, lane);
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
