#include "model/io/snapshot.h"

#include "base/os/shared_memory.h"

int64_t snapshot_trained_bytes(const Model *model, int states)
{
    return (1 + states) * model->chunks * CHUNK * (int64_t)sizeof(float);
}

int64_t snapshot_bytes(const Model *model, int states)
{
    int64_t floats = model->frozen_chunks * CHUNK + 2 * model->stat_count;
    return snapshot_trained_bytes(model, states) + floats * (int64_t)sizeof(float);
}

bool snapshot_new(Snapshot *snapshot, const Model *model, int states, Error *err)
{
    *snapshot = (Snapshot){.state = {.fraction_bits = USUAL_FRACTION_BITS}};
    if (model->scales_loss)
        step_set_loss_scale(&snapshot->state, FIRST_LOSS_SCALE_EXPONENT);
    void *block;
    if (!shared_map(&block, -1, 0, snapshot_bytes(model, states), err))
        return fail_memory(err, "the host has no memory for a copy of the weights");
    snapshot->bytes = snapshot_bytes(model, states);
    snapshot->weights = block;
    for (int i = 0; i < states; i++)
        snapshot->optimizer_state[i] = snapshot->weights + (1 + i) * model->chunks * CHUNK;
    snapshot->frozen = snapshot->weights + (1 + states) * model->chunks * CHUNK;
    snapshot->running = snapshot->frozen + model->frozen_chunks * CHUNK;
    snapshot->current_running = snapshot->running + model->stat_count;
    return true;
}

void snapshot_free(Snapshot *snapshot)
{
    if (snapshot->bytes)
        shared_unmap(snapshot->weights, snapshot->bytes);
    *snapshot = (Snapshot){0};
}

void snapshot_discard(Snapshot *snapshot)
{
    shared_discard(snapshot->weights, (snapshot->frozen - snapshot->weights) * sizeof(float));
}

float *snapshot_values(const Snapshot *snapshot, const Weight *weight)
{
    if (weight->kind == WEIGHT_PARAMETER)
        return snapshot->weights + weight->offset;
    return (weight->kind == WEIGHT_FROZEN ? snapshot->frozen : snapshot->running) + weight->offset;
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
