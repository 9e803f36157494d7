#include "model/io/snapshot.h"

#include "base/os/shared_memory.h"
#include "model/graph/low_precision_copy.h"

#include <string.h>

int64_t snapshot_trained_bytes(const Model *model, int states)
{
    return (1 + states) * model->chunks * CHUNK * (int64_t)sizeof(float);
}

static int64_t fp32_frozen_count(const Model *model)
{
    return (model->has_lora ? model->fp32_frozen_chunks : model->frozen_chunks) * CHUNK;
}

int64_t snapshot_frozen_bytes(const Model *model)
{
    int64_t fp32 = fp32_frozen_count(model);
    return fp32 * type_bytes(TYPE_F32) +
           (model->frozen_chunks * CHUNK - fp32) * type_bytes(TYPE_BF16);
}

static int64_t block_bytes(const Model *model, int states)
{
    return snapshot_trained_bytes(model, states) + 2 * model->stat_count * (int64_t)sizeof(float);
}

int64_t snapshot_bytes(const Model *model, int states)
{
    return block_bytes(model, states) + snapshot_frozen_bytes(model);
}

/* `*mapped` stays 0 unless there is something to unmap. */
static bool map(void *memory, size_t *mapped, int64_t bytes, Error *err)
{
    if (bytes && !shared_map(memory, -1, 0, bytes, err))
        return fail_memory(err, "the host has no memory for a copy of the weights");
    *mapped = bytes;
    return true;
}

static bool new_block(Snapshot *snapshot, const Model *model, int states, Error *err)
{
    *snapshot = (Snapshot){.state = {.fraction_bits = USUAL_FRACTION_BITS}};
    if (model->scales_loss)
        step_set_loss_scale(&snapshot->state, FIRST_LOSS_SCALE_EXPONENT);
    if (!map(&snapshot->weights, &snapshot->bytes, block_bytes(model, states), err))
        return false;
    for (int i = 0; i < states; i++)
        snapshot->optimizer_state[i] = snapshot->weights + (1 + i) * model->chunks * CHUNK;
    snapshot->running = snapshot->weights + (1 + states) * model->chunks * CHUNK;
    snapshot->current_running = snapshot->running + model->stat_count;
    return true;
}

bool snapshot_new(Snapshot *snapshot, const Model *model, int states, Error *err)
{
    int64_t fp32 = fp32_frozen_count(model), all = model->frozen_chunks * CHUNK;
    return new_block(snapshot, model, states, err) &&
           map(&snapshot->frozen, &snapshot->frozen_bytes, fp32 * type_bytes(TYPE_F32), err) &&
           map(&snapshot->frozen_low_precision, &snapshot->frozen_low_precision_bytes,
               fp32 < all ? all * type_bytes(TYPE_BF16) : 0, err);
}

bool snapshot_new_without_base(Snapshot *snapshot, const Model *model, Error *err)
{
    if (model->has_lora)
        return new_block(snapshot, model, 0, err);
    return snapshot_new(snapshot, model, 0, err);
}

bool snapshot_has_frozen(const Snapshot *snapshot)
{
    return snapshot->frozen_bytes || snapshot->frozen_low_precision_bytes;
}

void snapshot_free_frozen(Snapshot *snapshot)
{
    if (snapshot->frozen_bytes)
        shared_unmap(snapshot->frozen, snapshot->frozen_bytes);
    if (snapshot->frozen_low_precision_bytes)
        shared_unmap(snapshot->frozen_low_precision, snapshot->frozen_low_precision_bytes);
    snapshot->frozen = NULL;
    snapshot->frozen_low_precision = NULL;
    snapshot->frozen_bytes = snapshot->frozen_low_precision_bytes = 0;
}

void snapshot_free(Snapshot *snapshot)
{
    if (snapshot->bytes)
        shared_unmap(snapshot->weights, snapshot->bytes);
    snapshot_free_frozen(snapshot);
    *snapshot = (Snapshot){0};
}

void snapshot_discard(Snapshot *snapshot)
{
    shared_discard(snapshot->weights, (snapshot->running - snapshot->weights) * sizeof(float));
}

float *snapshot_values(const Snapshot *snapshot, const Weight *weight)
{
    if (weight->kind == WEIGHT_PARAMETER)
        return snapshot->weights + weight->offset;
    return (weight->kind == WEIGHT_FROZEN ? snapshot->frozen : snapshot->running) + weight->offset;
}

void snapshot_store(Snapshot *snapshot, const Model *model, const Weight *weight, Range elements,
                    const float *values)
{
    bool is_frozen = weight->kind == WEIGHT_FROZEN;
    if (is_frozen && !snapshot_has_frozen(snapshot))
        return;
    if (is_frozen && weight->offset >= fp32_frozen_count(model))
        low_precision_copy_round(snapshot->frozen_low_precision + weight->offset + elements.first,
                                 model->activation_type, values, elements.count);
    else
        memcpy(snapshot_values(snapshot, weight) + elements.first, values,
               elements.count * sizeof *values);
}

bool floats_are_finite(const float *values, int64_t count)
{
    int infinite = 0;
#pragma omp simd reduction(| : infinite)
    for (int64_t i = 0; i < count; i++)
        infinite |= !isfinite(values[i]);
    return !infinite;
}

const Weight *snapshot_find_not_finite(const Snapshot *snapshot, const Model *model)
{
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->kind == WEIGHT_COUNTER || (weight->kind == WEIGHT_FROZEN && model->has_lora))
            continue;
        if (!floats_are_finite(snapshot_values(snapshot, weight), shape_elements(weight->shape)))
            return weight;
    }
    return NULL;
}
