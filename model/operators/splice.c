/* Concatenation and slicing. Each is the other's gradient, and one kernel does both. */
#include "kernels/general.h"
#include "model/operators/operators.h"

#include <assert.h>

typedef struct Splice {
    SpliceParameters parameters;
    int axis;
} Splice;

/* The elements from one index along the axis to the next. */
static int64_t axis_stride(Shape shape, int axis)
{
    int64_t stride = 1;
    for (int i = axis + 1; i < shape.rank; i++)
        stride *= shape.dims[i];
    return stride;
}

static int32_t columns_from(Shape shape, int axis)
{
    return (int32_t)axis_stride(shape, axis - 1);
}

/* Node.result has all but the type. */
static void infer(Shape out[], const Node *node)
{
    out[0] = node->result;
    out[0].type = lowest_input_type(node);
}

static const Op op_gradient = {
    .kernel = KERNEL_SPLICE,
    .infer = infer_result,
    .overwrites = {BIT(SPLICE_ADDEND)},
};

/* Copies a part of dy back to where it came from, and adds `earlier` if that is given. */
static Value *part_gradient(Graph *graph, const Node *node, int i, Value *dy, Value *earlier)
{
    const Splice *splice = node->parameters;
    const SplicePart *part = &splice->parameters.parts[i];
    const Value *x = node->in[i];
    SpliceParameters back = {
        part->columns, 1, {{splice->parameters.columns, part->to, part->from, part->count}}};
    Node request = {&op_gradient, GRAPH_KEEP(graph, back), .in = {dy}, .result = x->shape};
    bool stretched = splice->axis > 0 && x->shape.dims[0] < dy->shape.dims[0];
    if (!stretched) {
        request.in[SPLICE_ADDEND] = earlier;
        return graph_add(graph, request)->out[0];
    }
    request.result.type = dy->shape.type;
    request.result.dims[0] = dy->shape.dims[0];
    Value *dx = graph_unbroadcast(graph, x, graph_add(graph, request)->out[0], NULL);
    return earlier ? graph_sum(graph, earlier, dx) : dx;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[0] = part_gradient(graph, node, 0, dy, node->in[0]->gradient);
    for (int i = 1; i < SPLICE_PARTS && node->in[i]; i++)
        dx[i] = part_gradient(graph, node, i, dy, NULL);
}

/* A chain of concatenations then copies each branch once. */
static bool fuse_concat(Node *node, const Node *next)
{
    Splice *splice = node->parameters;
    SpliceParameters *parameters = &splice->parameters;
    const Splice *after = next->parameters;
    if (next->op != node->op || next->in[0] != node->out[0] || after->axis != splice->axis ||
        parameters->part_count == SPLICE_PARTS)
        return false;
    node->in[parameters->part_count] = next->in[1];
    node->result = next->result;
    parameters->parts[parameters->part_count++] = after->parameters.parts[1];
    parameters->columns = after->parameters.columns;
    return true;
}

static bool check_concat(const Node *node, Error *err)
{
    int axis = ((const Splice *)node->parameters)->axis;
    Shape a = node->in[0]->shape;
    Shape b = node->in[1]->shape;
    bool agree = a.rank == b.rank;
    for (int i = 0; agree && i < a.rank; i++)
        agree =
            i == axis || a.dims[i] == b.dims[i] || (i == 0 && smaller(a.dims[i], b.dims[i]) == 1);
    return agree || refuse(err,
                           "the shapes %s and %s cannot be concatenated; they may differ only in "
                           "dimension %d, counted from 0",
                           shape_text(a).text, shape_text(b).text, axis);
}

#define SPLICE                                                                          \
    .kernel = KERNEL_SPLICE, .infer = infer, .gradient = gradient, .accumulates = true, \
    .mixes_types = true

static const Op op_concat = {"concat", SPLICE, .check = check_concat, .fuse = fuse_concat};
static const Op op_slice = {"slice", SPLICE};

Value *graph_concat(Graph *graph, Value *a, Value *b, int axis)
{
    if (graph->failed)
        return NULL;
    assert(axis >= 0 && axis < a->shape.rank);
    Shape y = a->shape;
    y.dims[0] = larger(y.dims[0], b->shape.dims[0]);
    y.dims[axis] = a->shape.dims[axis] + b->shape.dims[axis];
    int32_t of_a = columns_from(a->shape, axis);
    int32_t of_b = columns_from(b->shape, axis);
    Splice splice = {{columns_from(y, axis), 2, {{of_a, 0, 0, of_a}, {of_b, 0, of_a, of_b}}}, axis};
    Node node = {&op_concat, GRAPH_KEEP(graph, splice), .in = {a, b}, .result = y};
    return graph_add(graph, node)->out[0];
}

Value *graph_slice(Graph *graph, Value *x, int axis, Range range)
{
    if (graph->failed)
        return NULL;
    assert(axis >= 0 && axis < x->shape.rank);
    assert(range.first >= 0 && range.count > 0 && range.first + range.count <= x->shape.dims[axis]);
    Shape y = x->shape;
    y.dims[axis] = range.count;
    SplicePart part = {columns_from(x->shape, axis), (int32_t)(range.first * axis_stride(y, axis)),
                       0, columns_from(y, axis)};
    Splice splice = {{part.count, 1, {part}}, axis};
    Node node = {&op_slice, GRAPH_KEEP(graph, splice), .in = {x}, .result = y};
    return graph_add(graph, node)->out[0];
}
