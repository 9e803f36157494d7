/* y = f(x + bias), with one bias for each channel or feature. */
#include "model/operators.h"

static bool infer_gradient(Shape out[], const Node *node, Error *err)
{
    (void)err;
    out[0] = SHAPE(TYPE_F32, shape_columns(node->in[0]->shape));
    if (node->in[1])
        out[1] = node->in[0]->shape;
    return true;
}

static const Op op_gradient = {
    .name = "bias_gradient",
    .kernel = KERNEL_BIAS_GRADIENT,
    .infer = infer_gradient,
    .overwrites = {[1] = BIT(0)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const ActivationParameters *bias = node->parameters;
    Value *y = bias->activation ? node->out[0] : NULL;
    const Node *back = graph_add(graph, (Node){&op_gradient, node->parameters, .in = {dy, y}});
    dx[0] = y ? back->out[1] : dy;
    dx[1] = back->out[0];
}

static const Op op_bias = {
    .name = "bias",
    .kernel = KERNEL_BIAS,
    .infer = infer_like_input,
    .gradient = gradient,
    .absorb = absorb_activation,
    .narrow_inputs = BIT(0),
    .overwrites = {BIT(0)},
};

Value *graph_bias(Graph *graph, Value *x, Value *bias)
{
    Node node = {&op_bias, ARENA_NEW(graph->arena, ActivationParameters, 1), .in = {x, bias}};
    return graph_add(graph, node)->out[0];
}
