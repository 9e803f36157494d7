/* Reshape; and flatten, where each sample, taken as a matrix, is also transposed. */
#include "model/operators/operators.h"

#include <assert.h>

static void reshape_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy);

#define RESHAPE "reshape", .infer = infer_given, .gradient = reshape_gradient

static const Op op_view = {RESHAPE, .is_view = true, .mixes_types = true};
/* A view lies in the arena, and a weight and its gradient have their own places. */
static const Op op_reshaped_copy = {RESHAPE, .kernel = KERNEL_CAST, .mixes_types = true};
/* Its cast comes first, where the operator before it may fuse it. */
static const Op op_flat_view = {RESHAPE, .is_view = true, .autocast_inputs = BIT(0)};

static void reshape_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[0] = graph_add(graph, (Node){node->op, .in = {dy}, .result = node->in[0]->shape})->out[0];
}

Value *graph_reshape(Graph *graph, Value *x, Shape shape)
{
    if (graph->failed)
        return NULL;
    assert(shape_elements(shape) == shape_elements(x->shape));
    const Op *op = x->region == REGION_ARENA ? &op_view : &op_reshaped_copy;
    return graph_add(graph, (Node){op, .in = {x}, .result = shape})->out[0];
}

static void transpose_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const TransposeParameters *matrix = node->parameters;
    TransposeParameters back = {matrix->columns, matrix->rows};
    Node request = {node->op, GRAPH_KEEP(graph, back), {dy}, .result = node->in[0]->shape};
    dx[0] = graph_add(graph, request)->out[0];
}

static const Op op_transpose = {
    .kernel = KERNEL_TRANSPOSE,
    .infer = infer_given,
    .gradient = transpose_gradient,
    .autocast_inputs = BIT(0),
};

Value *graph_flatten(Graph *graph, Value *x)
{
    int64_t samples = x->shape.dims[0];
    int64_t features = shape_elements(x->shape) / samples;
    int64_t channels = shape_columns(x->shape);
    TransposeParameters matrix = {(int32_t)(features / channels), (int32_t)channels};
    const Op *op = matrix.rows == 1 || matrix.columns == 1 ? &op_flat_view : &op_transpose;
    Node node = {
        op, GRAPH_KEEP(graph, matrix), {x}, .result = SHAPE(x->shape.type, samples, features)};
    return graph_add(graph, node)->out[0];
}
