/* y = f(x + bias), with one bias for each channel or feature. */
#include "model/operators/operators.h"

static void infer_gradient(Shape out[], const Node *node)
{
    out[0] = SHAPE(TYPE_F32, shape_columns(node->in[0]->shape));
    if (node->in[1])
        out[1] = node->in[0]->shape;
}

static const Op op_gradient = {
    .kernel = KERNEL_BIAS_GRADIENT,
    .infer = infer_gradient,
    .overwrites = {[1] = BIT(0)},
};

Value *graph_bias_gradient(Graph *graph, Value *dy)
{
    Node node = {&op_gradient, ARENA_NEW(graph->arena, ActivationParameters, 1), .in = {dy}};
    return graph_add(graph, node)->out[0];
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const ActivationParameters *bias = node->parameters;
    Node request = {&op_gradient, node->parameters, .in = {dy}};
    if (activation_shows_derivative(bias->activation)) {
        request.in[1] = node->out[0];
    } else if (bias->activation) {
        request.in[1] = node->in[0];
        request.in[2] = node->in[1];
    }
    const Node *back = graph_add(graph, request);
    dx[0] = bias->activation ? back->out[1] : dy;
    dx[1] = back->out[0];
}

static bool fuse(Node *node, const Node *next)
{
    ActivationParameters *bias = node->parameters;
    return fuse_activation(&bias->activation, next);
}

static const Op op_bias = {
    .kernel = KERNEL_BIAS,
    .infer = infer_like_input,
    .gradient = gradient,
    .fuse = fuse,
    .autocast_inputs = BIT(0),
    .overwrites = {BIT(0)},
};

Value *graph_bias(Graph *graph, Value *x, Value *bias)
{
    Node node = {&op_bias, ARENA_NEW(graph->arena, ActivationParameters, 1), .in = {x, bias}};
    return graph_add(graph, node)->out[0];
}

Value *plain_bias_of(const Node *node)
{
    const ActivationParameters *bias = node->parameters;
    return node->op == &op_bias && !bias->activation ? node->in[1] : NULL;
}
