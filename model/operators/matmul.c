/* y = op(a) op(b) + addend, where op() may transpose. A matmul fuses the bias and the cast to fp32
 * that follow it, and its gradients accumulate (beta = 1), so none is a pass over memory. */
#include "model/operators/operators.h"

#include <assert.h>

enum { A, B, ADDEND };

static const Op op_matmul, op_matmul_add;

/* Node.result, if set, gives the type. */
static void infer(Shape out[], const Node *node)
{
    const MatmulParameters *matmul = node->parameters;
    Shape a = node->in[A]->shape;
    out[0] = SHAPE(node->result.rank ? node->result.type : a.type, a.dims[matmul->transpose_a],
                   node->in[B]->shape.dims[!matmul->transpose_b]);
}

/* x->gradient + op(a) op(b), in the type of `x`. */
static Value *accumulate_matmul(Graph *graph, const Value *x, Value *a, Value *b,
                                MatmulParameters parameters)
{
    Node node = {
        &op_matmul, GRAPH_KEEP(graph, parameters), {a, b, x->gradient}, .result = x->shape};
    return graph_add(graph, node)->out[0];
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const MatmulParameters *matmul = node->parameters;
    Value *a = node->in[A];
    Value *b = node->in[B];
    assert(!matmul->transpose_a); /* which occurs only in the backward pass */
    if (node->in[ADDEND])
        dx[ADDEND] = node->op == &op_matmul_add ? dy : graph_bias_gradient(graph, dy);
    if (dy->shape.type != a->shape.type)
        dy = graph_cast(graph, dy, a->shape.type);
    /* The sums are f32, so a weight's gradient bypasses the cast and is never rounded. */
    Value *weight = weight_before_cast(b);
    MatmulParameters first_transposed = {.transpose_a = true, .alpha = matmul->alpha};
    weight->gradient = matmul->transpose_b
                           ? accumulate_matmul(graph, weight, dy, a, first_transposed)
                           : accumulate_matmul(graph, weight, a, dy, first_transposed);
    MatmulParameters back = {.transpose_b = !matmul->transpose_b, .alpha = matmul->alpha};
    dx[A] = accumulate_matmul(graph, a, dy, b, back);
}

/* In the kernel's order. A bias that has an activation stays a node: its pass is needed anyway. */
static bool fuse(Node *node, const Node *next)
{
    if (next->op == &op_cast && next->out[0]->shape.type == TYPE_F32)
        node->result = next->out[0]->shape;
    else if (plain_bias_of(next) && !node->in[ADDEND] && !node->result.rank)
        node->in[ADDEND] = plain_bias_of(next);
    else
        return false;
    return true;
}

static double flops(const Node *node)
{
    return 2 * (double)shape_elements(node->in[A]->shape) * (double)node->out[0]->shape.dims[1];
}

static ShortText describe(const Node *node)
{
    const MatmulParameters *matmul = node->parameters;
    if (matmul->transpose_a)
        return (ShortText){"first transposed"};
    return matmul->transpose_b ? (ShortText){"second transposed"} : (ShortText){""};
}

#define MATMUL                                                                          \
    .kernel = KERNEL_MATMUL, .infer = infer, .gradient = gradient, .accumulates = true, \
    .flops = flops, .describe = describe, .overwrites = {BIT(ADDEND)}

static const Op op_matmul = {MATMUL, .fuse = fuse, .autocast_inputs = BIT(A) | BIT(B)};
/* Its addend has the type of the result, so it fuses no cast. */
static const Op op_matmul_add = {MATMUL, .autocast_inputs = BIT(A) | BIT(B) | BIT(ADDEND)};

Value *graph_matmul_add(Graph *graph, Value *a, Value *b, Value *addend,
                        MatmulParameters parameters)
{
    const Op *op = addend ? &op_matmul_add : &op_matmul;
    return graph_add(graph, (Node){op, GRAPH_KEEP(graph, parameters), .in = {a, b, addend}})
        ->out[0];
}

Value *graph_matmul(Graph *graph, Value *a, Value *b, MatmulParameters parameters)
{
    return graph_matmul_add(graph, a, b, NULL, parameters);
}
