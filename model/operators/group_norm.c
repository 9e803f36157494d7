/* GroupNorm: each sample is normalised by itself, over groups of channels. */
#include "model/operators/operators.h"

enum { X, WEIGHT, BIAS };

static void infer(Shape out[], const Node *node)
{
    const GroupNormParameters *norm = node->parameters;
    out[0] = node->in[X]->shape;
    out[1] = SHAPE(TYPE_F32, out[0].dims[0], 2, norm->groups);
}

static const Op op_gradient = {
    .kernel = KERNEL_GROUP_NORM_GRADIENT,
    .infer = infer_norm_gradient,
    .overwrites = {BIT(1)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *const *in = node->in;
    Node request = {&op_gradient, node->parameters,
                    .in = {dy, in[X], node->out[1], in[WEIGHT], in[BIAS]}};
    const Node *back = graph_add(graph, request);
    for (int i = X; i <= BIAS; i++)
        dx[i] = back->out[i];
}

static bool fuse(Node *node, const Node *next)
{
    GroupNormParameters *norm = node->parameters;
    return fuse_activation(&norm->activation, next);
}

static const Op op_group_norm = {
    .kernel = KERNEL_GROUP_NORM,
    .infer = infer,
    .gradient = gradient,
    .fuse = fuse,
    .autocast_inputs = BIT(X),
};

Value *graph_group_norm(Graph *graph, Value *x, Value *weight, Value *bias,
                        GroupNormParameters parameters)
{
    Node node = {&op_group_norm, GRAPH_KEEP(graph, parameters), .in = {x, weight, bias}};
    return graph_add(graph, node)->out[0];
}
