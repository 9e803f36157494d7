/* Sums and products that broadcast. A product fuses the sum that follows it, so that a layer scale
 * or stochastic depth and its residual connection are one pass. */
#include "kernels/general.h"
#include "model/operators/operators.h"

enum { A, B, ADDEND };

DataType lowest_input_type(const Node *node)
{
    for (int i = 0; i < MAX_INPUTS; i++)
        if (node->in[i] && type_is_low_precision(node->in[i]->shape.type))
            return node->in[i]->shape.type;
    return TYPE_F32;
}

static bool check(const Node *node, Error *err)
{
    Shape a = node->in[A]->shape;
    Shape b = node->in[B]->shape;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        int64_t of_a = padded_dim(a, axis);
        int64_t of_b = padded_dim(b, axis);
        if (of_a != of_b && of_a > 1 && of_b > 1)
            return refuse(err,
                          "the shapes %s and %s do not broadcast; counted from the last, their "
                          "dimensions must be equal or 1",
                          shape_text(a).text, shape_text(b).text);
    }
    return true;
}

/* Node.result, if set, is the shape. */
static void infer(Shape out[], const Node *node)
{
    out[0] = node->result;
    if (node->result.rank)
        return;
    Shape a = node->in[A]->shape;
    Shape b = node->in[B]->shape;
    out[0] = (Shape){lowest_input_type(node), .rank = (int)larger(a.rank, b.rank)};
    for (int axis = 0, pad = MAX_RANK - out[0].rank; axis < out[0].rank; axis++)
        out[0].dims[axis] = larger(padded_dim(a, pad + axis), padded_dim(b, pad + axis));
}

static const Op op_sum_axis = {.kernel = KERNEL_SUM_AXIS, .infer = infer_result};
static const Op op_copy = {.kernel = KERNEL_CAST, .infer = infer_result};

/* One sum for each run of dimensions that stretched. Only the last sum is rounded. */
Value *graph_unbroadcast(Graph *graph, const Value *x, Value *dy, Value *factor)
{
    const Broadcast broadcast = broadcast_of(dy->shape, x->shape, dy->shape);
    const int64_t elements = shape_elements(x->shape);
    if (shape_elements(dy->shape) == elements)
        return graph_add(graph, (Node){&op_copy, .in = {dy}, .result = x->shape})->out[0];
    int64_t groups = 1;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        int64_t rows = broadcast.dims[axis];
        if (rows == 1 || broadcast.strides[0][axis]) {
            groups *= rows;
            continue;
        }
        int64_t left = shape_elements(dy->shape) / rows;
        SumAxisParameters sizes = {(int32_t)groups, (int32_t)rows, (int32_t)(left / groups)};
        Node sum = {&op_sum_axis, GRAPH_KEEP(graph, sizes), .in = {dy, factor},
                    .result = left == elements ? x->shape : SHAPE(TYPE_F32, left)};
        dy = graph_add(graph, sum)->out[0];
        factor = NULL;
    }
    return dy;
}

/* A weight's gradient needs memory of its own. */
static Value *addend_gradient(Graph *graph, const Value *x, Value *dy)
{
    if (x->producer && shape_equal(x->shape, dy->shape))
        return dy;
    return graph_unbroadcast(graph, x, dy, NULL);
}

static void add_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[A] = addend_gradient(graph, node->in[A], dy);
    dx[B] = addend_gradient(graph, node->in[B], dy);
}

static const Op op_broadcast_add = {
    .kernel = KERNEL_BROADCAST_ADD,
    .check = check,
    .infer = infer,
    .gradient = add_gradient,
    .mixes_types = true,
    .overwrites = {BIT(A) | BIT(B)},
};

Value *graph_broadcast_add(Graph *graph, Value *a, Value *b)
{
    return graph_add(graph, (Node){&op_broadcast_add, .in = {a, b}})->out[0];
}

static const Op op_multiply;

/* The gradient of x in x * other, added to `earlier` if that is given. */
static Value *factor_gradient(Graph *graph, const Value *x, Value *other, Value *dy, Value *earlier)
{
    int64_t elements = shape_elements(dy->shape);
    if (shape_elements(x->shape) == elements) {
        Node product = {&op_multiply, .in = {dy, other, earlier}, .result = x->shape};
        return graph_add(graph, product)->out[0];
    }
    if (shape_elements(other->shape) < elements) {
        dy = graph_multiply(graph, dy, other);
        other = NULL;
    }
    Value *dx = graph_unbroadcast(graph, x, dy, other);
    return earlier ? graph_sum(graph, earlier, dx) : dx;
}

/* b is usually the smaller. Its gradient comes first, so that a's can take the memory of dy. */
static void multiply_gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Value *a = node->in[A];
    Value *b = node->in[B];
    dx[B] = factor_gradient(graph, b, a, dy, NULL);
    dx[A] = factor_gradient(graph, a, b, dy, a->gradient);
    if (node->in[ADDEND])
        dx[ADDEND] = dy;
}

static bool fuse(Node *node, const Node *next)
{
    if (next->op != &op_add || node->in[ADDEND])
        return false;
    node->in[ADDEND] = next->in[next->in[0] == node->out[0]];
    return true;
}

static const Op op_multiply = {
    .kernel = KERNEL_MULTIPLY,
    .check = check,
    .infer = infer,
    .gradient = multiply_gradient,
    .accumulates = true,
    .fuse = fuse,
    .mixes_types = true,
    .overwrites = {BIT(A) | BIT(B) | BIT(ADDEND)},
};

Value *graph_multiply(Graph *graph, Value *a, Value *b)
{
    return graph_add(graph, (Node){&op_multiply, .in = {a, b}})->out[0];
}
