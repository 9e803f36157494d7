/* Dropout and stochastic depth. The mask comes from a counter-based RNG, so the gradient computes
 * it again. */
#include "model/operators/operators.h"

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    RngCounters rng = {node->in[1], node->in[2]};
    dx[0] = graph_dropout(graph, dy, rng, *(const DropoutParameters *)node->parameters);
}

static const Op op_dropout = {
    .kernel = KERNEL_DROPOUT,
    .infer = infer_like_input,
    .gradient = gradient,
    .autocast_inputs = BIT(0),
    .overwrites = {BIT(0)},
};

Value *graph_dropout(Graph *graph, Value *x, RngCounters rng, DropoutParameters parameters)
{
    Node node = {&op_dropout, GRAPH_KEEP(graph, parameters),
                 .in = {x, rng.place, rng.token_indices}};
    return graph_add(graph, node)->out[0];
}

static const Op op_drop_path = {"drop_path", KERNEL_DROPOUT, .infer = infer_result};

/* A factor for each sample, and a product that can fuse the residual connection. */
Value *graph_drop_path(Graph *graph, Value *x, RngCounters rng, DropoutParameters parameters)
{
    if (graph->failed || !parameters.threshold)
        return x;
    Node factors = {&op_drop_path, GRAPH_KEEP(graph, parameters), .in = {NULL, rng.place},
                    .result = {TYPE_F32, x->shape.rank, {x->shape.dims[0], 1, 1, 1}}};
    return graph_multiply(graph, x, graph_add(graph, factors)->out[0]);
}
