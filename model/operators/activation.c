/* y = f(x), element by element. */
#include "model/operators.h"

static const char *const names[] = {[ACTIVATION_RELU] = "relu"};

static const Op op_gradient = {
    .name = "activation_gradient",
    .kernel = KERNEL_ACTIVATION_GRADIENT,
    .infer = infer_like_input,
    .overwrites = {BIT(0)},
};

Value *graph_activation_gradient(Graph *graph, Value *dy, Value *y, Activation activation)
{
    if (activation == ACTIVATION_NONE)
        return dy;
    ActivationParameters parameters = {activation};
    Node node = {&op_gradient, GRAPH_KEEP(graph, parameters), .in = {dy, y}};
    return graph_add(graph, node)->out[0];
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[0] = graph_activation_gradient(graph, dy, node->out[0], activation_of(node));
}

const Op op_activation = {
    .name = "activation",
    .kernel = KERNEL_ACTIVATION,
    .infer = infer_like_input,
    .gradient = gradient,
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

bool absorb_activation(Node *node, const Node *next)
{
    ActivationParameters *own = node->parameters;
    if (own->activation || !activation_of(next))
        return false;
    own->activation = activation_of(next);
    return true;
}
