#include "kernels/update.h"
#include "model/graph/passes.h"
#include "model/operators/operators.h"

#include <assert.h>

static bool is_lowered(const Node *node, int input)
{
    const Value *in = node->in[input];
    bool is_base = in && in->region == REGION_FROZEN && node->graph->has_lora;
    const Op *op = node->op;
    return (op->autocast_inputs | (is_base ? op->autocast_base_inputs : 0)) & BIT(input);
}

void pass_autocast(Graph *graph, DataType type)
{
    Node **nodes = graph->nodes;
    int count = graph->node_count;
    Value **converted = ARENA_NEW(graph->arena, Value *, graph->value_count);
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int n = 0; n < count; n++) {
        Node *node = nodes[n];
        graph_follow(graph, node);
        for (int i = 0; i < MAX_INPUTS && !node->op->mixes_types; i++) {
            Value *in = node->in[i];
            DataType wanted = is_lowered(node, i) ? type : TYPE_F32;
            if (!in || in->shape.type == wanted ||
                (in->shape.type != TYPE_F32 && in->shape.type != type))
                continue;
            if (!converted[in->id])
                converted[in->id] = graph_cast(graph, in, wanted);
            node->in[i] = converted[in->id];
        }
        graph_infer(graph, node);
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
}

void pass_scale_loss(Graph *graph)
{
    Value **input = &graph->loss->in[LOSS_SCALE_INPUT];
    assert(!*input);
    *input = graph_input(graph, "loss_scale_exponent", SHAPE(TYPE_I64, 1), REGION_STATE,
                         offsetof(StepState, loss_scale_exponent));
}
