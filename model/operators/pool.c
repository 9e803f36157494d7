/* The largest or the mean value under a sliding window. */
#include "model/operators/operators.h"

static bool infer_average(Shape out[], const Node *node, Error *err)
{
    const Window *window = node->parameters;
    if (window->padding[0] > window->size[0] / 2 || window->padding[1] > window->size[1] / 2)
        return refuse(err, "a pool's padding may be at most half its kernel");
    return window_infer(&out[0], node->in[0]->shape, *window, err);
}

static bool infer_max(Shape out[], const Node *node, Error *err)
{
    const Window *window = node->parameters;
    if ((int64_t)window->size[0] * window->size[1] > MAX_POOL_CELLS)
        return refuse(err, "a %dx%d kernel is past the limit of %d cells; pool twice instead",
                      window->size[0], window->size[1], MAX_POOL_CELLS);
    if (!infer_average(out, node, err))
        return false;
    out[1] = out[0];
    out[1].type = TYPE_U8;
    return true;
}

static ShortText describe(const Node *node)
{
    return window_text(*(const Window *)node->parameters);
}

static const Op op_max_gradient = {
    .name = "max_pool_gradient",
    .kernel = KERNEL_MAX_POOL_GRADIENT,
    .infer = infer_given,
};

static const Op op_average_gradient = {
    .name = "avg_pool_gradient",
    .kernel = KERNEL_AVG_POOL_GRADIENT,
    .infer = infer_given,
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *argmax = node->out[1];
    Node back = {argmax ? &op_max_gradient : &op_average_gradient,
                 node->parameters,
                 {dy, argmax},
                 .result = node->in[0]->shape};
    dx[0] = graph_add(graph, back)->out[0];
}

const Op op_max_pool = {
    .name = "max_pool",
    .kernel = KERNEL_MAX_POOL,
    .infer = infer_max,
    .gradient = gradient,
    .describe = describe,
    .autocast_inputs = BIT(0),
    .optional_outputs = BIT(1),
};

static const Op op_avg_pool = {
    .name = "avg_pool",
    .kernel = KERNEL_AVG_POOL,
    .infer = infer_average,
    .gradient = gradient,
    .describe = describe,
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
