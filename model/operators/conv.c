/* Two-dimensional convolution, without bias. */
#include "model/operators/operators.h"

static bool infer(Shape out[], const Node *node, Error *err)
{
    const ConvParameters *conv = node->parameters;
    if (!window_infer(&out[0], node->in[0]->shape, conv->window, err))
        return false;
    out[0].dims[3] = node->in[1]->shape.dims[0];
    return true;
}

/* All three directions use each weight once for each output position. */
static double products(const Value *y, const Value *filter)
{
    return 2 * (double)shape_rows(y->shape) * (double)shape_elements(filter->shape);
}

static double flops(const Node *node)
{
    return products(node->out[0], node->in[1]);
}

static double input_gradient_flops(const Node *node)
{
    return products(node->in[0], node->in[1]);
}

static double weight_gradient_flops(const Node *node)
{
    return products(node->in[0], node->out[0]);
}

static ShortText describe(const Node *node)
{
    return window_text(((const ConvParameters *)node->parameters)->window);
}

static const Op op_input_gradient = {
    .name = "conv_input_gradient",
    .kernel = KERNEL_CONV_INPUT_GRADIENT,
    .infer = infer_given,
    .flops = input_gradient_flops,
};

static const Op op_weight_gradient = {
    .name = "conv_weight_gradient",
    .kernel = KERNEL_CONV_WEIGHT_GRADIENT,
    .infer = infer_given,
    .flops = weight_gradient_flops,
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *x = node->in[0];
    Value *filter = node->in[1];
    /* The filter's comes first, so that dx can take the memory of x. */
    Node of_filter = {&op_weight_gradient, node->parameters, {dy, x}, .result = filter->shape};
    Node of_input = {&op_input_gradient, node->parameters, {dy, filter}, .result = x->shape};
    dx[1] = graph_add(graph, of_filter)->out[0];
    dx[0] = graph_add(graph, of_input)->out[0];
}

const Op op_conv = {
    .name = "conv",
    .kernel = KERNEL_CONV,
    .infer = infer,
    .gradient = gradient,
    .flops = flops,
    .describe = describe,
    .autocast_inputs = BIT(0) | BIT(1),
};

Value *graph_conv(Graph *graph, Value *x, Value *filter, ConvParameters parameters)
{
    Node node = {&op_conv, GRAPH_KEEP(graph, parameters), .in = {x, filter}};
    return graph_add(graph, node)->out[0];
}
