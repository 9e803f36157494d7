#include "model/graph/low_precision_copy.h"

#include "base/half.h"
#include "kernels/update.h"
#include "model/operators/operators.h"

#include <assert.h>

enum { READ_BY_CAST = BIT(0), READ_IN_FP32 = BIT(1) };

static unsigned *find_readers(const Graph *graph)
{
    unsigned *readers = ARENA_NEW(graph->arena, unsigned, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            if (node->in[i])
                readers[node->in[i]->id] |= node->op == &op_cast ? READ_BY_CAST : READ_IN_FP32;
    }
    return readers;
}

/* Packs the fp32 weights of a kind, or the others, from `chunk` on. Returns where they end. */
static int64_t pack(Model *model, Graph *graph, WeightKind kind, bool is_fp32, int64_t chunk)
{
    const unsigned *readers = find_readers(graph);
    Value **value = graph->values;
    for (int w = 0; w < model->weight_count; w++) {
        Weight *weight = &model->weights[w];
        if (weight->kind != kind)
            continue;
        /* Each became a value as it was declared. */
        while ((*value)->name != weight->name)
            value++;
        if ((readers[(*value)->id] != READ_BY_CAST) != is_fp32)
            continue;
        weight->offset = chunk * CHUNK;
        (*value)->offset = weight->offset * (int64_t)sizeof(float);
        chunk += divide_up(shape_elements(weight->shape), CHUNK);
    }
    return chunk;
}

static int64_t lay_out(Model *model, Graph *graph, WeightKind kind)
{
    int64_t fp32_chunks = pack(model, graph, kind, true, 0);
    pack(model, graph, kind, false, fp32_chunks);
    return fp32_chunks;
}

void low_precision_copy_lay_out(Model *model, Graph *graph)
{
    model->fp32_chunks = lay_out(model, graph, WEIGHT_PARAMETER);
    model->fp32_frozen_chunks = lay_out(model, graph, WEIGHT_FROZEN);
}

static bool has_low_precision_copy(const Value *value, const Model *model)
{
    if (!value || (value->region != REGION_WEIGHTS && value->region != REGION_FROZEN))
        return false;
    int64_t fp32 = value->region == REGION_FROZEN ? model->fp32_frozen_chunks : model->fp32_chunks;
    return value->offset >= fp32 * CHUNK * (int64_t)sizeof(float);
}

static void replace_cast(const Node *cast)
{
    const Value *weight = cast->in[0];
    value_place(cast->out[0], weight->name,
                weight->region == REGION_FROZEN ? REGION_FROZEN_LOW_PRECISION
                                                : REGION_LOW_PRECISION,
                weight->offset / type_bytes(TYPE_F32) * type_bytes(cast->out[0]->shape.type));
    cast->out[0]->producer = NULL;
}

void low_precision_copy_replace_casts(Graph *graph, const Model *model)
{
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == &op_cast && has_low_precision_copy(node->in[0], model)) {
            replace_cast(node);
            graph->nodes[n] = NULL;
            continue;
        }
        /* The fp32 original of such a weight is up to date only on the rank that owns it. */
        for (int i = 0; i < MAX_INPUTS; i++)
            assert(!has_low_precision_copy(node->in[i], model));
    }
    graph_compact(graph);
}

int64_t low_precision_gradients_end(const Graph *graph, const Model *model)
{
    int64_t end = model->chunks;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == &op_cast && node->in[0]->shape.type != TYPE_F32)
            continue;
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            const Value *out = node->out[i];
            if (!out || out->region != REGION_GRADIENTS)
                continue;
            int64_t chunk = out->offset / (CHUNK * (int64_t)sizeof(float));
            if (chunk >= model->fp32_chunks)
                end = smaller(end, chunk);
        }
    }
    return end;
}

void low_precision_copy_round(uint16_t *low_precision, DataType type, const float *weights,
                              int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        low_precision[i] = float_to_low_precision(type, weights[i]);
}
