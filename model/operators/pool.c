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

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *argmax = node->out[1];
    const Op *op = argmax ? &op_max_gradient : &op_average_gradient;
    Node back = {op, node->parameters, {dy, argmax}, .result = node->in[0]->shape};
    dx[0] = graph_add(graph, back)->out[0];
}

const Op op_max_pool = {
    .kernel = KERNEL_MAX_POOL,
    .check = check_max,
    .infer = infer_max,
    .gradient = gradient,
    .describe = window_describe,
    .autocast_inputs = BIT(0),
    .optional_outputs = BIT(1),
};

static const Op op_avg_pool = {
    .kernel = KERNEL_AVG_POOL,
    .check = check_padding,
    .infer = window_infer,
    .gradient = gradient,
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
