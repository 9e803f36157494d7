/* A convolution that applies the BatchNorm before it, and computes the moments for the one after.
 * Between two of them the moments have a gradient of their own: the second finds it while it writes
 * dx, and the first adds what follows from it while it reads that. */
#include "kernels/norm_conv.h"

#include "model/graph/passes.h"
#include "model/operators/operators.h"

static const Op op_norm_conv;

/* Node.result, if set, is the shape of the moments. */
static void infer(Shape out[], const Node *node)
{
    conv_infer(out, node);
    if (node->result.rank) {
        out[1] = node->result;
        out[2] = SHAPE(TYPE_F32, 2, shape_columns(node->result));
    }
}

static void infer_gradient(Shape out[], const Node *node)
{
    Value *const *in = node->in + 1;
    out[NORM_CONV_DX] = in[NORM_CONV_X]->shape;
    out[NORM_CONV_DW] = in[NORM_CONV_W]->shape;
    out[NORM_CONV_DW].type = TYPE_F32;
    const Value *moments = in[NORM_CONV_X_MOMENTS];
    if (moments)
        out[NORM_CONV_DWEIGHT] = out[NORM_CONV_DBIAS] = in[NORM_CONV_WEIGHT]->shape;
    if (moments && moments->producer && moments->producer->op == &op_norm_conv)
        out[NORM_CONV_DX_MOMENTS] = moments->shape;
}

static double gradient_flops(const Node *node)
{
    Value *const *out = node->out;
    bool of_input = out[NORM_CONV_DX] || out[NORM_CONV_DWEIGHT] || out[NORM_CONV_DBIAS];
    return (of_input + (out[NORM_CONV_DW] != NULL)) * 2 * (double)shape_rows(node->in[0]->shape) *
           (double)shape_elements(node->in[1 + NORM_CONV_W]->shape);
}

static const Op op_gradient = {
    .kernel = KERNEL_NORM_CONV_GRADIENT,
    .infer = infer_gradient,
    .flops = gradient_flops,
    .describe = window_describe,
    .overwrites = {BIT(1 + NORM_CONV_ADDEND)},
    .optional_outputs = BIT(NORM_CONV_DX) | BIT(NORM_CONV_DW) | BIT(NORM_CONV_DX_MOMENTS) |
                        BIT(NORM_CONV_DWEIGHT) | BIT(NORM_CONV_DBIAS),
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node request = {&op_gradient, node->parameters, .in = {dy}};
    Value **in = request.in + 1;
    for (int i = NORM_CONV_X; i <= NORM_CONV_BIAS; i++)
        in[i] = node->in[i];
    Value *moments = node->out[1];
    if (moments && moments->gradient) {
        in[NORM_CONV_Y] = node->out[0];
        in[NORM_CONV_MOMENTS] = moments;
        in[NORM_CONV_DMOMENTS] = moments->gradient;
    }
    in[NORM_CONV_ADDEND] = node->in[NORM_CONV_X]->gradient;
    const Node *back = graph_add(graph, request);
    dx[NORM_CONV_X] = back->out[NORM_CONV_DX];
    dx[NORM_CONV_X_MOMENTS] = back->out[NORM_CONV_DX_MOMENTS];
    dx[NORM_CONV_WEIGHT] = back->out[NORM_CONV_DWEIGHT];
    dx[NORM_CONV_BIAS] = back->out[NORM_CONV_DBIAS];
    /* A conv weight has one use, and its fp32 gradient bypasses any cast. */
    weight_before_cast(node->in[NORM_CONV_W])->gradient = back->out[NORM_CONV_DW];
}

static const Op op_norm_conv = {
    .kernel = KERNEL_NORM_CONV,
    .infer = infer,
    .gradient = gradient,
    .accumulates = true,
    .flops = conv_flops,
    .describe = window_describe,
};

static void fuse_norm(Graph *graph, Node *node, int *readers)
{
    NormConvParameters parameters = {*(const ConvParameters *)node->parameters, .norm.pool = 1};
    const Value *a = node->in[0];
    const Node *norm = a->producer;
    if (norm && is_plain_batch_norm(norm) && readers[a->id] == 1) {
        readers[a->id] = 0;
        parameters.norm = *(const BatchNormParameters *)norm->parameters;
        node->in[NORM_CONV_X] = norm->in[0];
        for (int i = NORM_CONV_X_MOMENTS; i <= NORM_CONV_BIAS; i++)
            node->in[i] = norm->in[1 + i - NORM_CONV_X_MOMENTS];
        node->label = arena_format(graph->arena, "%s+%s", norm->label, node->label);
    }
    node->op = &op_norm_conv;
    node->parameters = GRAPH_KEEP(graph, parameters);
}

static bool fuse_moments(Graph *graph, const Node *moments)
{
    Node *node = moments->in[0]->producer;
    if (!node || node->op != &op_norm_conv || node->out[1] || node->segment != moments->segment)
        return false;
    node->result = moments->result;
    node->out[1] = moments->out[0];
    node->out[2] = moments->out[1];
    node->label = arena_format(graph->arena, "%s+%s", node->label, moments->label);
    graph_infer(graph, node);
    return true;
}

void pass_fuse_norms(Graph *graph)
{
    int *readers = graph_count_readers(graph);
    for (int n = 0; n < graph->node_count; n++) {
        Node *node = graph->nodes[n];
        if (node->op == &op_conv &&
            (conv_is_pointwise(node->parameters) ||
             conv_is_depthwise(node->parameters, node->in[0]->shape, node->out[0]->shape)))
            fuse_norm(graph, node, readers);
        else if (node->op == &op_moments && fuse_moments(graph, node))
            graph->nodes[n] = NULL;
    }
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node && is_plain_batch_norm(node) && !readers[node->out[0]->id])
            graph->nodes[n] = NULL;
    }
    graph_compact(graph);
}
