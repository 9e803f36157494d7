/* Flatten: each sample, taken as a matrix, is transposed and given a new shape. */
#include "model/operators/operators.h"

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy);

static const Op op_transpose = {
    .kernel = KERNEL_TRANSPOSE,
    .infer = infer_given,
    .gradient = gradient,
    .autocast_inputs = BIT(0),
};

static const Op op_reshape = {
    .name = "reshape",
    .is_view = true,
    .infer = infer_given,
    .gradient = gradient,
    .autocast_inputs = BIT(0),
};

static Value *transpose(Graph *graph, Value *x, TransposeParameters matrix, Shape result)
{
    const Op *op = matrix.rows == 1 || matrix.columns == 1 ? &op_reshape : &op_transpose;
    return graph_add(graph, (Node){op, GRAPH_KEEP(graph, matrix), {x}, .result = result})->out[0];
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const TransposeParameters *matrix = node->parameters;
    TransposeParameters back = {matrix->columns, matrix->rows};
    dx[0] = transpose(graph, dy, back, node->in[0]->shape);
}

Value *graph_flatten(Graph *graph, Value *x)
{
    int64_t samples = x->shape.dims[0];
    int64_t features = shape_elements(x->shape) / samples;
    int64_t channels = shape_columns(x->shape);
    TransposeParameters matrix = {(int32_t)(features / channels), (int32_t)channels};
    return transpose(graph, x, matrix, SHAPE(x->shape.type, samples, features));
}
