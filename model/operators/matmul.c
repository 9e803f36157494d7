/* y = op(a) op(b), where op() may transpose. */
#include "model/operators.h"

#include <assert.h>

static bool infer(Shape out[], const Node *node, Error *err)
{
    (void)err;
    const MatmulParameters *matmul = node->parameters;
    out[0] = SHAPE(node->in[0]->shape.type, node->in[0]->shape.dims[matmul->transpose_a],
                   node->in[1]->shape.dims[!matmul->transpose_b]);
    return true;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const MatmulParameters *matmul = node->parameters;
    Value *a = node->in[0];
    Value *b = node->in[1];
    /* A transposed `a` occurs only in gradients, which have none of their own. */
    assert(!matmul->transpose_a);
    MatmulParameters first_transposed = {.transpose_a = true};
    dx[1] = matmul->transpose_b ? graph_matmul(graph, dy, a, first_transposed)
                                : graph_matmul(graph, a, dy, first_transposed);
    dx[0] = graph_matmul(graph, dy, b, (MatmulParameters){.transpose_b = !matmul->transpose_b});
}

static double flops(const Node *node)
{
    return 2 * (double)shape_elements(node->in[0]->shape) * (double)node->out[0]->shape.dims[1];
}

static ShortText describe(const Node *node)
{
    const MatmulParameters *matmul = node->parameters;
    if (matmul->transpose_a)
        return (ShortText){"first transposed"};
    return matmul->transpose_b ? (ShortText){"second transposed"} : (ShortText){""};
}

static const Op op_matmul = {
    .name = "matmul",
    .kernel = KERNEL_MATMUL,
    .infer = infer,
    .gradient = gradient,
    .flops = flops,
    .describe = describe,
    .narrow_inputs = BIT(0) | BIT(1),
};

Value *graph_matmul(Graph *graph, Value *a, Value *b, MatmulParameters parameters)
{
    return graph_add(graph, (Node){&op_matmul, GRAPH_KEEP(graph, parameters), .in = {a, b}})
        ->out[0];
}
