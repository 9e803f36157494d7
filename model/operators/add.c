/* y = f(a + b), element by element. Sums that broadcast are in broadcast.c. */
#include "model/operators/operators.h"

#include <assert.h>

static void infer(Shape out[], const Node *node)
{
    assert(shape_equal(node->in[0]->shape, node->in[1]->shape));
    infer_like_input(out, node);
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const ActivationParameters *add = node->parameters;
    dx[0] = dx[1] = graph_activation_gradient(graph, dy, node->out[0], add->activation);
}

/* The sum is not stored, so only an activation whose derivative follows from y can be fused. */
static bool fuse(Node *node, const Node *next)
{
    ActivationParameters *add = node->parameters;
    return activation_shows_derivative(activation_of(next)) &&
           fuse_activation(&add->activation, next);
}

const Op op_add = {
    .kernel = KERNEL_ADD,
    .infer = infer,
    .gradient = gradient,
    .fuse = fuse,
    .autocast_inputs = BIT(0) | BIT(1),
    .overwrites = {BIT(0) | BIT(1)},
};

static bool is_weight(const Value *x)
{
    return x->region == REGION_WEIGHTS || x->region == REGION_FROZEN;
}

Value *graph_sum(Graph *graph, Value *a, Value *b)
{
    /* A weight stays in fp32 even where a micro-batch of one sample gives it the other's shape. */
    if (!graph->failed && (!shape_equal(a->shape, b->shape) || is_weight(a) || is_weight(b)))
        return graph_broadcast_add(graph, a, b);
    Node node = {&op_add, ARENA_NEW(graph->arena, ActivationParameters, 1), .in = {a, b}};
    return graph_add(graph, node)->out[0];
}
