#include "model/operators.h"
#include "model/passes.h"

#include <assert.h>

static void place_weight_gradients(Graph *graph, int forward_values)
{
    for (int id = 0; id < forward_values; id++) {
        const Value *weight = graph->values[id];
        if (weight->region != REGION_WEIGHTS)
            continue;
        Value *gradient = weight->gradient;
        assert(gradient && gradient->region == REGION_ARENA && !gradient->producer->op->is_view);
        value_place(gradient, arena_format(graph->arena, "d(%s)", weight->name), REGION_GRADIENTS,
                    weight->offset);
    }
}

void pass_differentiate(Graph *graph)
{
    int forward_values = graph->value_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        Value *dy = node->out[0]->gradient;
        if (!node->op->gradient || (!dy && node != graph->loss))
            continue;
        graph->scope = node->scope;
        Value *dx[MAX_INPUTS] = {0};
        node->op->gradient(dx, graph, node, dy);
        for (int i = 0; i < MAX_INPUTS; i++) {
            Value *x = node->in[i];
            if (dx[i])
                x->gradient = x->gradient ? graph_sum(graph, x->gradient, dx[i]) : dx[i];
        }
    }
    /* A gradient has the shape of a value that was already accepted. */
    assert(!graph->failed);
    place_weight_gradients(graph, forward_values);
}
