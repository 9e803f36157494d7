/* BatchNorm in two nodes: one computes the moments, and one applies them. Evaluation gives the
 * second the running statistics instead. The second fuses the residual add, activation and max-pool
 * that follow it, so that the tensors between are never written, and its gradient computes them
 * again from x. */
#include "model/operators/operators.h"

enum { X, MOMENTS, WEIGHT, BIAS, RESIDUAL };
enum { Y, ARGMAX, MASK };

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

static bool pools(const BatchNormParameters *norm)
{
    return norm->pool.size[0] != 0;
}

static void infer(Shape out[], const Node *node)
{
    const BatchNormParameters *norm = node->parameters;
    Shape x = out[Y] = node->in[X]->shape;
    if (pools(norm)) {
        out[ARGMAX] = out[Y] = window_result(&norm->pool, x);
        out[ARGMAX].type = TYPE_U8;
    }
    /* A bit for each element spares the gradient from reading the residual. */
    int64_t masked = MASK_SPAN_BYTES / type_bytes(x.type);
    if (node->graph->saves_traffic && node->in[RESIDUAL] &&
        activation_shows_derivative(norm->activation) && shape_columns(x) % masked == 0)
        out[MASK] = SHAPE(TYPE_U8, shape_rows(x), shape_columns(x) / masked);
}

void infer_norm_gradient(Shape out[], const Node *node)
{
    /* Its inputs are dy, then the forward node's, then the argmax and the mask. */
    enum { GIVEN_MASK = 7 };
    Value *const *forward = node->in + 1;
    out[0] = forward[X]->shape;
    out[1] = out[2] = forward[WEIGHT]->shape;
    if (forward[RESIDUAL] || node->in[GIVEN_MASK])
        out[3] = forward[X]->shape;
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
    Value *mask = node->out[MASK];
    Value *residual = norm->activation && !mask ? in[RESIDUAL] : NULL;
    Node request = {
        &op_gradient, node->parameters,
        .in = {dy, in[X], in[MOMENTS], in[WEIGHT], in[BIAS], residual, node->out[ARGMAX], mask}};
    const Node *back = graph_add(graph, request);
    dx[X] = back->out[0];
    dx[WEIGHT] = back->out[1];
    dx[BIAS] = back->out[2];
    if (in[RESIDUAL])
        dx[RESIDUAL] = norm->activation ? back->out[3] : dy;
}

/* Each window normalizes its cells anew, so none may be in more than four. */
static bool can_fuse_pool(const Node *node)
{
    if (node->op != &op_max_pool)
        return false;
    const Window *window = node->parameters;
    if (window->size[0] * window->size[1] == 1)
        return false;
    if (!node->graph->saves_traffic)
        return window_tiles(*window);
    return window->size[0] <= 2 * (int64_t)window->stride[0] &&
           window->size[1] <= 2 * (int64_t)window->stride[1];
}

/* In the kernel's order: residual, activation, pool. */
static bool fuse(Node *node, const Node *next)
{
    BatchNormParameters *norm = node->parameters;
    if (pools(norm))
        return false;
    if (next->op == &op_add && !node->in[RESIDUAL] && !norm->activation)
        node->in[RESIDUAL] = next->in[next->in[0] == node->out[0]];
    else if (activation_of(next) && !norm->activation)
        norm->activation = activation_of(next);
    else if (can_fuse_pool(next) && !node->in[RESIDUAL])
        norm->pool = *(const Window *)next->parameters;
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
    .optional_outputs = BIT(ARGMAX) | BIT(MASK),
};

Value *graph_batch_norm(Graph *graph, Value *x, Value *moments, Value *weight, Value *bias,
                        BatchNormParameters parameters)
{
    Node node = {&op_batch_norm, GRAPH_KEEP(graph, parameters), .in = {x, moments, weight, bias}};
    return graph_add(graph, node)->out[0];
}

bool is_unpooled_batch_norm(const Node *node)
{
    return node->op == &op_batch_norm && !pools(node->parameters);
}

bool is_plain_batch_norm(const Node *node)
{
    return is_unpooled_batch_norm(node) && !node->in[RESIDUAL] &&
           activation_is_clamp(((const BatchNormParameters *)node->parameters)->activation);
}
