#include "train/inference/held_weights.h"

#include <string.h>

enum { PIECE_ELEMENTS = 1 << 12 };

typedef struct HeldWeight {
    Shape shape;    /* with the type that it is held in; zeroed unless it is a parameter */
    int64_t offset; /* in bytes */
} HeldWeight;

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static bool fits_bf16(const float *values, int64_t count)
{
    uint32_t all = 0;
    for (int64_t first = 0; first < count && !(uint16_t)all; first += PIECE_ELEMENTS) {
        int64_t end = smaller(first + PIECE_ELEMENTS, count);
#pragma omp simd reduction(| : all)
        for (int64_t i = first; i < end; i++)
            all |= bits_of(values[i]);
    }
    return !(uint16_t)all;
}

/* The result takes the first half of their memory. */
static void narrow(float *values, int64_t count)
{
    uint16_t piece[PIECE_ELEMENTS];
    for (int64_t first = 0; first < count; first += PIECE_ELEMENTS) {
        int64_t length = smaller(PIECE_ELEMENTS, count - first);
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            piece[i] = (uint16_t)(bits_of(values[first + i]) >> 16);
        memcpy((uint16_t *)values + first, piece, length * sizeof *piece);
    }
}

/* Into one block, with no gaps. */
static bool upload(HeldWeights *held, Device *device, const Snapshot *snapshot, Error *err)
{
    const Model *model = held->model;
    int64_t bytes = 0;
    for (HeldWeight *each = held->each; each < held->each + model->weight_count; each++) {
        each->offset = bytes;
        bytes += each->shape.rank ? round_up(shape_bytes(each->shape), TENSOR_ALIGNMENT) : 0;
    }
    if (!device->backend->allocate(&held->trained, device, bytes, err))
        return false;
    held->frozen = held->trained;
    for (int w = 0; w < model->weight_count; w++) {
        const HeldWeight *each = &held->each[w];
        if (each->shape.rank &&
            !device->backend->upload(device, (char *)held->trained + each->offset,
                                     snapshot_values(snapshot, &model->weights[w]),
                                     shape_bytes(each->shape), err))
            return false;
    }
    return true;
}

bool held_weights_take(HeldWeights *held, Arena *arena, Device *device, const Model *model,
                       Snapshot *snapshot, Error *err)
{
    *held = (HeldWeights){model, ARENA_NEW(arena, HeldWeight, model->weight_count),
                          snapshot->weights, snapshot->frozen};
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->kind != WEIGHT_PARAMETER && weight->kind != WEIGHT_FROZEN)
            continue;
        held->each[w] = (HeldWeight){weight->shape, weight->offset * (int64_t)sizeof(float)};
        float *values = snapshot_values(snapshot, weight);
        int64_t count = shape_elements(weight->shape);
        if (weight->shape.rank == 2 && fits_bf16(values, count)) {
            narrow(values, count);
            held->each[w].shape.type = TYPE_BF16;
        }
    }
    return device->backend->uses_host_memory || upload(held, device, snapshot, err);
}

void held_weights_place(const HeldWeights *held, Graph *graph)
{
    Value **value = graph->values;
    for (int w = 0; w < held->model->weight_count; w++) {
        const char *name = held->model->weights[w].name;
        if (!held->each[w].shape.rank)
            continue;
        /* Each became a value as it was declared. */
        while ((*value)->name != name)
            value++;
        (*value)->shape.type = held->each[w].shape.type;
        (*value)->offset = held->each[w].offset;
    }
}
