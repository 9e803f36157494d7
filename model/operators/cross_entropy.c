/* The kernel has the softmax at hand, so it gives the logits' gradient beside the loss. */
#include "model/operators.h"

static bool infer(Shape out[], const Node *node, Error *err)
{
    (void)err;
    out[0] = SHAPE(TYPE_F32, METRIC_COUNT);
    out[1] = node->in[0]->shape;
    return true;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    (void)graph;
    (void)dy;
    dx[0] = node->out[1];
}

static const Op op_cross_entropy = {
    .name = "cross_entropy",
    .kernel = KERNEL_CROSS_ENTROPY,
    .infer = infer,
    .gradient = gradient,
    .overwrites = {[1] = BIT(0)},
    .optional_outputs = BIT(1),
};

Node *graph_cross_entropy(Graph *graph, Value *logits, Value *labels,
                          LossParameters parameters)
{
    Node node = {&op_cross_entropy, GRAPH_KEEP(graph, parameters), .in = {logits, labels}};
    return graph_add(graph, node);
}
