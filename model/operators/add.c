/* y = f(a + b), element by element. */
#include "model/operators/operators.h"

#include <assert.h>

static bool infer(Shape out[], const Node *node, Error *err)
{
    assert(shape_equal(node->in[0]->shape, node->in[1]->shape));
    return infer_like_input(out, node, err);
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const ActivationParameters *add = node->parameters;
    dx[0] = dx[1] = graph_activation_gradient(graph, dy, node->out[0], add->activation);
}

/* Only the result is kept. */
static bool fuse(Node *node, const Node *next)
{
    ActivationParameters *add = node->parameters;
    if (add->activation || !activation_shows_derivative(activation_of(next)))
        return false;
    add->activation = activation_of(next);
    return true;
}

const Op op_add = {
    .name = "add",
    .kernel = KERNEL_ADD,
    .infer = infer,
    .gradient = gradient,
    .fuse = fuse,
    .autocast_inputs = BIT(0) | BIT(1),
    .overwrites = {BIT(0) | BIT(1)},
};

Value *graph_sum(Graph *graph, Value *a, Value *b)
{
    Node node = {&op_add, ARENA_NEW(graph->arena, ActivationParameters, 1), .in = {a, b}};
    return graph_add(graph, node)->out[0];
}
