/* Two-dimensional convolution and its transpose, without bias. Each is the other's gradient. */
#include "model/operators/operators.h"

#include <inttypes.h>

static bool is_dilated(const ConvParameters *conv)
{
    return conv_dilation(conv, 0) > 1 || conv_dilation(conv, 1) > 1;
}

/* The kernels index a padded copy of x or dy with 32 bits, and a dilation can make that far larger
 * than either. */
static bool check_dilation(const ConvParameters *conv, Shape x, int64_t channels, Error *err)
{
    Window window = conv_dilated_window(conv);
    for (int axis = 0; axis < 2; axis++)
        x.dims[1 + axis] += 2 * larger(window.size[axis], window.padding[axis]);
    x.dims[3] = larger(x.dims[3], channels);
    if (is_dilated(conv) && shape_elements(x) > MAX_TENSOR_ELEMENTS / 2)
        return refuse(err,
                      "with this dilation, the padded image of %s is past the limit of %d "
                      "elements; use a smaller dilation or batch.micro",
                      shape_text(x).text, MAX_TENSOR_ELEMENTS / 2);
    return true;
}

static bool check(const Node *node, Error *err)
{
    const ConvParameters *conv = node->parameters;
    Shape x = node->in[0]->shape;
    Window window = conv_dilated_window(conv);
    if (!window_fits(&window, x, err))
        return is_dilated(conv) ? fail_within(err, "with its dilation") : false;
    return check_dilation(conv, x, node->in[1]->shape.dims[0], err);
}

void conv_infer(Shape out[], const Node *node)
{
    Window window = conv_dilated_window(node->parameters);
    out[0] = window_result(&window, node->in[0]->shape);
    out[0].dims[3] = node->in[1]->shape.dims[0];
}

ShortText conv_describe(const Node *node)
{
    const ConvParameters *conv = node->parameters;
    if (!is_dilated(conv))
        return window_describe(node);
    return short_text("%s dilation %dx%d", window_describe(node).text, conv_dilation(conv, 0),
                      conv_dilation(conv, 1));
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
    Value *addend = conv->groups == 1 ? x->gradient : NULL;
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
    .check = check,
    .infer = conv_infer,
    .gradient = gradient,
    .accumulates = true,
    .flops = conv_flops,
    .describe = conv_describe,
    .autocast_inputs = BIT(0) | BIT(1),
};

Value *graph_conv(Graph *graph, Value *x, Value *weight, ConvParameters parameters)
{
    Node node = {&op_conv, GRAPH_KEEP(graph, parameters), .in = {x, weight}};
    return graph_add(graph, node)->out[0];
}

static bool check_transpose(const Node *node, Error *err)
{
    const ConvParameters *conv = node->parameters;
    Shape x = node->in[0]->shape;
    Shape y = node->result;
    if (y.dims[1] < 1 || y.dims[2] < 1)
        return refuse(err,
                      "this padding leaves an output of %" PRId64 "x%" PRId64
                      " pixels; use less padding, which a transposed convolution takes away",
                      y.dims[1], y.dims[2]);
    Window window = conv_dilated_window(conv);
    Shape back = window_result(&window, y);
    if (back.dims[1] != x.dims[1] || back.dims[2] != x.dims[2])
        return refuse(err, "the output padding must be less than the stride");
    return check_dilation(conv, y, x.dims[3], err);
}

static void transpose_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *x = node->in[0];
    Value *weight = node->in[1];
    Node of_weight = {&op_weight_gradient, node->parameters, {x, dy}, .result = weight->shape};
    dx[1] = graph_add(graph, of_weight)->out[0];
    dx[0] = graph_add(graph, (Node){&op_conv, node->parameters, .in = {dy, weight}})->out[0];
}

static const Op op_conv_transpose = {
    .name = "conv_transpose",
    .kernel = KERNEL_CONV_INPUT_GRADIENT,
    .check = check_transpose,
    .infer = infer_given,
    .gradient = transpose_gradient,
    .flops = input_gradient_flops,
    .describe = conv_describe,
    .autocast_inputs = BIT(0) | BIT(1),
};

Value *graph_conv_transpose(Graph *graph, Value *x, Value *weight, ConvParameters parameters,
                            Pair output_padding)
{
    if (graph->failed)
        return NULL;
    const Window window = conv_dilated_window(&parameters);
    const int64_t extra[2] = {output_padding.height, output_padding.width};
    Shape y = x->shape;
    for (int axis = 0; axis < 2; axis++)
        y.dims[1 + axis] = (y.dims[1 + axis] - 1) * window.stride[axis] + window.size[axis] -
                           2 * (int64_t)window.padding[axis] + extra[axis];
    y.dims[3] = weight->shape.dims[3] * parameters.groups;
    Node node = {&op_conv_transpose, GRAPH_KEEP(graph, parameters), {x, weight}, .result = y};
    return graph_add(graph, node)->out[0];
}
