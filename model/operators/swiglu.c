/* y = silu(gate) * up, between the matmuls of a gated feed-forward layer. */
#include "model/operators/operators.h"

enum { GATE, UP };

static void infer_gradient(Shape out[], const Node *node)
{
    out[GATE] = out[UP] = node->in[0]->shape;
}

static const Op op_gradient = {
    .kernel = KERNEL_SWIGLU_GRADIENT,
    .infer = infer_gradient,
    .overwrites = {[GATE] = BIT(1 + GATE), [UP] = BIT(1 + UP)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const Node *back =
        graph_add(graph, (Node){&op_gradient, .in = {dy, node->in[GATE], node->in[UP]}});
    dx[GATE] = back->out[GATE];
    dx[UP] = back->out[UP];
}

static bool is_cheap(const Node *node)
{
    (void)node;
    return true;
}

static const Op op_swiglu = {
    .kernel = KERNEL_SWIGLU,
    .infer = infer_like_input,
    .gradient = gradient,
    .is_cheap = is_cheap,
    .autocast_inputs = BIT(GATE) | BIT(UP),
    .overwrites = {BIT(GATE) | BIT(UP)},
};

Value *graph_swiglu(Graph *graph, Value *gate, Value *up)
{
    return graph_add(graph, (Node){&op_swiglu, .in = {gate, up}})->out[0];
}
