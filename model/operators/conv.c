/* Two-dimensional convolution, without bias. */
#include "model/operators/operators.h"

void conv_infer(Shape out[], const Node *node)
{
    window_infer(out, node);
    out[0].dims[3] = node->in[1]->shape.dims[0];
}

/* All three directions use each weight once for each output position. */
static double flops_of(const Value *y, const Value *weight)
{
    return 2 * (double)shape_rows(y->shape) * (double)shape_elements(weight->shape);
}

double conv_flops(const Node *node)
{
    return flops_of(node->out[0], node->in[1]);
}

static double input_gradient_flops(const Node *node)
{
    return flops_of(node->in[0], node->in[1]);
}

static double weight_gradient_flops(const Node *node)
{
    return flops_of(node->in[0], node->out[0]);
}

static const Op op_input_gradient = {
    .kernel = KERNEL_CONV_INPUT_GRADIENT,
    .infer = infer_given,
    .flops = input_gradient_flops,
    .overwrites = {BIT(2)},
};

static const Op op_weight_gradient = {
    .kernel = KERNEL_CONV_WEIGHT_GRADIENT,
    .infer = infer_given,
    .flops = weight_gradient_flops,
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const ConvParameters *conv = node->parameters;
    Value *x = node->in[0];
    Value *weight = node->in[1];
    /* With groups, cuDNN may compile an engine, and those are not known to honor beta = 1. */
    Value *addend = graph->saves_traffic && conv->groups == 1 ? x->gradient : NULL;
    /* The weight's gradient comes first, so that dx can take the memory of x. */
    Node of_weight = {&op_weight_gradient, node->parameters, {dy, x}, .result = weight->shape};
    Node of_input = {
        &op_input_gradient, node->parameters, {dy, weight, addend}, .result = x->shape};
    dx[1] = graph_add(graph, of_weight)->out[0];
    dx[0] = graph_add(graph, of_input)->out[0];
    if (x->gradient && !addend)
        dx[0] = graph_sum(graph, x->gradient, dx[0]);
}

const Op op_conv = {
    .kernel = KERNEL_CONV,
    .check = window_check,
    .infer = conv_infer,
    .gradient = gradient,
    .accumulates = true,
    .flops = conv_flops,
    .describe = window_describe,
    .autocast_inputs = BIT(0) | BIT(1),
};

Value *graph_conv(Graph *graph, Value *x, Value *weight, ConvParameters parameters)
{
    Node node = {&op_conv, GRAPH_KEEP(graph, parameters), .in = {x, weight}};
    return graph_add(graph, node)->out[0];
}
