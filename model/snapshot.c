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

/* Two elements of a deviation of 1, or within 1 of zero. Normal ones are by Box and Muller. */
static void draw_pair(double pair[2], const uint32_t words[2], bool is_normal)
{
    if (is_normal) {
        double radius = sqrt(-2 * log(random_unit(words[0])));
        double angle = 2 * M_PI * random_unit(words[1]);
        pair[0] = radius * cos(angle);
        pair[1] = radius * sin(angle);
    } else {
        pair[0] = 2 * random_unit(words[0]) - 1;
        pair[1] = 2 * random_unit(words[1]) - 1;
    }
}

static void initialize(float *values, const Weight *weight, uint64_t seed, uint32_t stream)
{
    Start start = weight->start;
    int64_t count = shape_elements(weight->shape);
    for (int64_t first = 0; first < count; first += 4) {
        RandomWords random = random_words(seed, stream, 0, 0, (uint32_t)(first / 4));
        double units[4];
        draw_pair(units, random.word, start.is_normal);
        draw_pair(units + 2, random.word + 2, start.is_normal);
        for (int lane = 0; lane < smaller(4, count - first); lane++)
            values[first + lane] = (float)(start.centre + start.spread * units[lane]);
    }
    memset(values + start.zeros.first, 0, start.zeros.count * sizeof *values);
}

void snapshot_initialize(Snapshot *snapshot, const Model *model, Range weights, uint64_t seed)
{
    for (int64_t w = weights.first; w < weights.first + weights.count; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->kind != WEIGHT_COUNTER)
            initialize(snapshot_values(snapshot, weight), weight, seed,
                       random_stream(PURPOSE_WEIGHTS, (uint32_t)w));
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
