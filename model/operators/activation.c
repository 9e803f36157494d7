/* y = f(x), element by element. */
#include "model/operators/operators.h"

static const char *const names[] = {
    [ACTIVATION_RELU] = "relu",
    [ACTIVATION_RELU6] = "relu6",
    [ACTIVATION_GELU] = "gelu",
    [ACTIVATION_SILU] = "silu",
    [ACTIVATION_GELU_TANH] = "gelu_tanh",
    [ACTIVATION_TANH] = "tanh",
    [ACTIVATION_SIGMOID] = "sigmoid",
    [ACTIVATION_HARDSWISH] = "hardswish",
    [ACTIVATION_LEAKY_RELU] = "leaky_relu",
};

bool activation_shows_derivative(Activation activation)
{
    return activation == ACTIVATION_RELU || activation == ACTIVATION_RELU6;
}

static const Op op_gradient = {
    .kernel = KERNEL_ACTIVATION_GRADIENT,
    .infer = infer_like_input,
    .overwrites = {BIT(0)},
};

Value *graph_activation_gradient(Graph *graph, Value *dy, Value *at, Activation activation)
{
    if (activation == ACTIVATION_NONE)
        return dy;
    ActivationParameters parameters = {activation};
    Node node = {&op_gradient, GRAPH_KEEP(graph, parameters), .in = {dy, at}};
    return graph_add(graph, node)->out[0];
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *at = activation_shows_derivative(activation_of(node)) ? node->out[0] : node->in[0];
    dx[0] = graph_activation_gradient(graph, dy, at, activation_of(node));
}

const Op op_activation = {
    .kernel = KERNEL_ACTIVATION,
    .infer = infer_like_input,
    .gradient = gradient,
    .autocast_inputs = BIT(0),
    .overwrites = {BIT(0)},
};

Value *graph_activation(Graph *graph, Value *x, Activation activation)
{
    ActivationParameters parameters = {activation};
    Node node = {&op_activation, GRAPH_KEEP(graph, parameters), {x}, .label = names[activation]};
    return graph_add(graph, node)->out[0];
}

Activation activation_of(const Node *node)
{
    if (node->op != &op_activation)
        return ACTIVATION_NONE;
    return ((const ActivationParameters *)node->parameters)->activation;
}

bool fuse_activation(Activation *fused, const Node *next)
{
    if (*fused || !activation_of(next))
        return false;
    *fused = activation_of(next);
    return true;
}
