/* Max pooling and average pooling. */
#include "model/operators/operators.h"

static bool check_padding(const Node *node, Error *err)
{
    const Window *window = node->parameters;
    if (window->padding[0] > window->size[0] / 2 || window->padding[1] > window->size[1] / 2)
        return refuse(err, "a pool's padding may be at most half its kernel");
    return window_fits(window, node->in[0]->shape, err);
}

static bool check_max(const Node *node, Error *err)
{
    const Window *window = node->parameters;
    if ((int64_t)window->size[0] * window->size[1] > MAX_POOL_CELLS)
        return refuse(err, "a %dx%d kernel is past the limit of %d cells; pool twice instead",
                      window->size[0], window->size[1], MAX_POOL_CELLS);
    return check_padding(node, err);
}

/* The second output holds the argmax indices. */
static void infer_max(Shape out[], const Node *node)
{
    window_infer(out, node);
    out[1] = out[0];
    out[1].type = TYPE_U8;
}

static const Op op_max_gradient = {
    .kernel = KERNEL_MAX_POOL_GRADIENT,
    .infer = infer_given,
};

static const Op op_average_gradient = {
    .kernel = KERNEL_AVG_POOL_GRADIENT,
    .infer = infer_given,
};

static void max_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node back = {
        &op_max_gradient, node->parameters, {dy, node->out[1]}, .result = node->in[0]->shape};
    dx[0] = graph_add(graph, back)->out[0];
}

static bool is_global(const Window *window, Shape x)
{
    return window->size[0] == x.dims[1] && window->size[1] == x.dims[2] && !window->padding[0] &&
           !window->padding[1];
}

/* A global pool gives each pixel the same gradient. Where x has another reader, as in
 * squeeze-and-excitation, that is found for one pixel, padded to fill the window, and broadcast. */
static void average_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const Value *x = node->in[0];
    Window window = *(const Window *)node->parameters;
    Shape shape = x->shape;
    if (x->gradient && is_global(&window, shape)) {
        shape = dy->shape;
        for (int axis = 0; axis < 2; axis++) {
            window.stride[axis] = window.size[axis];
            window.padding[axis] = window.size[axis] / 2;
        }
    }
    Node back = {&op_average_gradient, GRAPH_KEEP(graph, window), {dy}, .result = shape};
    dx[0] = graph_add(graph, back)->out[0];
    if (x->gradient)
        dx[0] = graph_sum(graph, x->gradient, dx[0]);
}

const Op op_max_pool = {
    .kernel = KERNEL_MAX_POOL,
    .check = check_max,
    .infer = infer_max,
    .gradient = max_gradient,
    .describe = window_describe,
    .autocast_inputs = BIT(0),
    .optional_outputs = BIT(1),
};

static const Op op_avg_pool = {
    .kernel = KERNEL_AVG_POOL,
    .check = check_padding,
    .infer = window_infer,
    .gradient = average_gradient,
    .accumulates = true,
    .describe = window_describe,
    .autocast_inputs = BIT(0),
};

Value *graph_max_pool(Graph *graph, Value *x, Window window)
{
    return graph_add(graph, (Node){&op_max_pool, GRAPH_KEEP(graph, window), .in = {x}})->out[0];
}

Value *graph_avg_pool(Graph *graph, Value *x, Window window)
{
    return graph_add(graph, (Node){&op_avg_pool, GRAPH_KEEP(graph, window), .in = {x}})->out[0];
}
