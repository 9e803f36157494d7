/* A language model's last matmul and its loss. The kernel gives the gradients beside the metrics,
 * a tile of rows at a time, so the logits are never a tensor. */
#include "model/operators/operators.h"

enum { X, EMBEDDING, BIAS };

static void infer(Shape out[], const Node *node)
{
    out[0] = SHAPE(TYPE_F32, METRIC_COUNT);
    for (int i = X; i <= BIAS && node->in[i]; i++)
        out[1 + i] = node->in[i]->shape;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    (void)graph;
    (void)dy;
    for (int i = X; i <= BIAS; i++)
        dx[i] = node->out[1 + i];
}

static double flops(const Node *node)
{
    int matmuls = 1 + (node->out[1 + X] != NULL) + (node->out[1 + EMBEDDING] != NULL);
    return 2.0 * matmuls * (double)shape_elements(node->in[X]->shape) *
           (double)node->in[EMBEDDING]->shape.dims[0];
}

static double needed_flops(const Node *node, const Occupancy *occupancy)
{
    return flops(node) / (double)node->in[X]->shape.dims[0] * (double)occupancy->targets;
}

static const Op op_vocabulary_loss = {
    .kernel = KERNEL_VOCABULARY_LOSS,
    .infer = infer,
    .gradient = gradient,
    .flops = flops,
    .needed_flops = needed_flops,
    .autocast_inputs = BIT(X),
    .autocast_base_inputs = BIT(EMBEDDING),
    .optional_outputs = BIT(1 + X) | BIT(1 + EMBEDDING) | BIT(1 + BIAS),
};

Node *graph_vocabulary_loss(Graph *graph, Value *x, Value *embedding, Value *bias, Value *labels,
                            LossParameters parameters)
{
    Node node = {&op_vocabulary_loss, GRAPH_KEEP(graph, parameters),
                 .in = {x, embedding, bias, labels}};
    return graph_add(graph, node);
}
