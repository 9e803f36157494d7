#include "model/graph/passes.h"
#include "model/operators/operators.h"

#include <assert.h>

static void place_gradient(Graph *graph, const Value *weight)
{
    Value *gradient = weight->gradient;
    assert(gradient && gradient->region == REGION_ARENA && !gradient->producer->op->is_view);
    value_place(gradient, arena_format(graph->arena, "d(%s)", weight->name), REGION_GRADIENTS,
                weight->offset);
}

static void add_gradient(Graph *graph, Value *x, Value *dx, bool is_total)
{
    /* Both uses of a tied matrix then write to the same memory. */
    if (is_total && x->gradient && x->region == REGION_WEIGHTS)
        place_gradient(graph, x);
    x->gradient = x->gradient && !is_total ? graph_sum(graph, x->gradient, dx) : dx;
}

void pass_differentiate(Graph *graph)
{
    int forward_values = graph->value_count;
    graph->forward_nodes = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        Value *dy = node->out[0]->gradient;
        if (!node->op->gradient || (!dy && node != graph->loss))
            continue;
        graph_follow(graph, node);
        Value *dx[MAX_INPUTS] = {0};
        node->op->gradient(dx, graph, node, dy);
        for (int i = 0; i < MAX_INPUTS; i++)
            if (dx[i])
                add_gradient(graph, node->in[i], dx[i], i == 0 && node->op->accumulates);
    }
    /* A gradient has the shape of a value that was already accepted. */
    assert(!graph->failed);
    for (int id = 0; id < forward_values; id++)
        if (graph->values[id]->region == REGION_WEIGHTS)
            place_gradient(graph, graph->values[id]);
}
