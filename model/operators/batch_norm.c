/* BatchNorm in two nodes: one computes the moments, and one applies them. Evaluation gives the
 * second the running statistics instead. The second fuses the residual add, activation and max-pool
 * that follow it, so that the tensors between are never written, and its gradient computes them
 * again from x. */
#include "model/operators/operators.h"

enum { X, MOMENTS, WEIGHT, BIAS, RESIDUAL };

static void infer_moments(Shape out[], const Node *node)
{
    out[0] = node->result;
    out[1] = SHAPE(TYPE_F32, 2, shape_columns(node->result));
}

/* No gradient of its own: batch_norm_gradient includes the path through the moments. */
const Op op_moments = {
    .kernel = KERNEL_MOMENTS,
    .infer = infer_moments,
    .autocast_inputs = BIT(0),
};

Node *graph_moments(Graph *graph, Value *x, int64_t groups)
{
    Shape moments = SHAPE(TYPE_F32, groups, 2, shape_columns(x->shape));
    return graph_add(graph, (Node){.op = &op_moments, .in = {x}, .result = moments});
}

static void infer(Shape out[], const Node *node)
{
    const BatchNormParameters *norm = node->parameters;
    out[0] = node->in[X]->shape;
    if (norm->pool > 1) {
        out[0].dims[1] /= norm->pool;
        out[0].dims[2] /= norm->pool;
        out[1] = out[0];
        out[1].type = TYPE_U8;
    }
}

void infer_norm_gradient(Shape out[], const Node *node)
{
    /* Its inputs are dy and then the forward node's. */
    Value *const *forward = node->in + 1;
    out[0] = forward[X]->shape;
    out[1] = out[2] = forward[WEIGHT]->shape;
    if (forward[RESIDUAL])
        out[3] = forward[RESIDUAL]->shape;
}

static const Op op_gradient = {
    .kernel = KERNEL_BATCH_NORM_GRADIENT,
    .infer = infer_norm_gradient,
    .overwrites = {BIT(1 + X)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const BatchNormParameters *norm = node->parameters;
    Value *const *in = node->in;
    Value *residual = norm->activation ? in[RESIDUAL] : NULL;
    Node request = {&op_gradient, node->parameters,
                    .in = {dy, in[X], in[MOMENTS], in[WEIGHT], in[BIAS], residual, node->out[1]}};
    const Node *back = graph_add(graph, request);
    dx[X] = back->out[0];
    dx[WEIGHT] = back->out[1];
    dx[BIAS] = back->out[2];
    if (in[RESIDUAL])
        dx[RESIDUAL] = residual ? back->out[3] : dy;
}

/* The size of a square max-pool whose stride is that size, without padding; else 0. */
static int32_t tile_side(const Node *node)
{
    if (node->op != &op_max_pool)
        return 0;
    const Window *window = node->parameters;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != window->size[0] || window->stride[axis] != window->size[0] ||
            window->padding[axis])
            return 0;
    return window->size[0];
}

/* In the kernel's order: residual, activation, pool. */
static bool fuse(Node *node, const Node *next)
{
    BatchNormParameters *norm = node->parameters;
    if (norm->pool > 1)
        return false;
    if (next->op == &op_add && !node->in[RESIDUAL] && !norm->activation)
        node->in[RESIDUAL] = next->in[next->in[0] == node->out[0]];
    else if (activation_of(next) && !norm->activation)
        norm->activation = activation_of(next);
    else if (tile_side(next) > 1 && !node->in[RESIDUAL])
        norm->pool = tile_side(next);
    else
        return false;
    return true;
}

static const Op op_batch_norm = {
    .kernel = KERNEL_BATCH_NORM,
    .infer = infer,
    .gradient = gradient,
    .fuse = fuse,
    .is_cheap = is_plain_batch_norm,
    .autocast_inputs = BIT(X) | BIT(RESIDUAL),
    .overwrites = {BIT(X) | BIT(RESIDUAL)},
    .optional_outputs = BIT(1),
};

Value *graph_batch_norm(Graph *graph, Value *x, Value *moments, Value *weight, Value *bias,
                        BatchNormParameters parameters)
{
    Node node = {&op_batch_norm, GRAPH_KEEP(graph, parameters), .in = {x, moments, weight, bias}};
    return graph_add(graph, node)->out[0];
}

bool is_plain_batch_norm(const Node *node)
{
    if (node->op != &op_batch_norm || node->in[RESIDUAL])
        return false;
    const BatchNormParameters *norm = node->parameters;
    bool is_clamp = !norm->activation || activation_shows_derivative(norm->activation);
    return norm->pool == 1 && is_clamp;
}
