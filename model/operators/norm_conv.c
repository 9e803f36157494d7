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
    if (node->in[NORM_CONV_EXPANSION])
        out[NORM_CONV_EXPANDED_STATISTICS] = out[2];
}

/* Nominal: what is computed again does not count. */
static double expansion_flops(Value *const *in)
{
    const Value *expansion = in[NORM_CONV_EXPANSION];
    if (!expansion)
        return 0;
    return 2 * (double)shape_rows(in[NORM_CONV_X]->shape) *
           (double)shape_elements(expansion->shape);
}

static double flops(const Node *node)
{
    return conv_flops(node) + expansion_flops(node->in);
}

static void infer_gradient(Shape out[], const Node *node)
{
    Value *const *in = node->in + 1;
    out[NORM_CONV_DX] = in[NORM_CONV_X]->shape;
    out[NORM_CONV_DW] = in[NORM_CONV_W]->shape;
    out[NORM_CONV_DW].type = TYPE_F32;
    const Value *moments = in[NORM_CONV_X_MOMENTS];
    if (in[NORM_CONV_WEIGHT])
        out[NORM_CONV_DWEIGHT] = out[NORM_CONV_DBIAS] = in[NORM_CONV_WEIGHT]->shape;
    if (moments && moments->producer && moments->producer->op == &op_norm_conv)
        out[NORM_CONV_DX_MOMENTS] = moments->shape;
    if (in[NORM_CONV_EXPANSION]) {
        out[NORM_CONV_DEXPANSION] = in[NORM_CONV_EXPANSION]->shape;
        out[NORM_CONV_DEXPANSION].type = TYPE_F32;
    }
}

static double gradient_flops(const Node *node)
{
    Value *const *out = node->out;
    bool of_input = out[NORM_CONV_DX] || out[NORM_CONV_DWEIGHT] || out[NORM_CONV_DBIAS];
    double each = 2 * (double)shape_rows(node->in[0]->shape) *
                  (double)shape_elements(node->in[1 + NORM_CONV_W]->shape);
    int of_expansion = (out[NORM_CONV_DX] != NULL) + (out[NORM_CONV_DEXPANSION] != NULL);
    return (of_input + (out[NORM_CONV_DW] != NULL)) * each +
           of_expansion * expansion_flops(node->in + 1);
}

static const Op op_gradient = {
    .kernel = KERNEL_NORM_CONV_GRADIENT,
    .infer = infer_gradient,
    .flops = gradient_flops,
    .describe = conv_describe,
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
    Value *expansion = in[NORM_CONV_EXPANSION] = node->in[NORM_CONV_EXPANSION];
    if (expansion || (moments && moments->gradient))
        in[NORM_CONV_MOMENTS] = moments;
    if (moments && moments->gradient) {
        in[NORM_CONV_Y] = node->out[0];
        in[NORM_CONV_DMOMENTS] = moments->gradient;
    }
    in[NORM_CONV_ADDEND] = node->in[NORM_CONV_X]->gradient;
    const Node *back = graph_add(graph, request);
    dx[NORM_CONV_X] = back->out[NORM_CONV_DX];
    dx[NORM_CONV_WEIGHT] = back->out[NORM_CONV_DWEIGHT];
    dx[NORM_CONV_BIAS] = back->out[NORM_CONV_DBIAS];
    /* A conv weight has one use, and its fp32 gradient bypasses any cast. */
    weight_before_cast(node->in[NORM_CONV_W])->gradient = back->out[NORM_CONV_DW];
    if (expansion)
        weight_before_cast(expansion)->gradient = back->out[NORM_CONV_DEXPANSION];
    else
        dx[NORM_CONV_X_MOMENTS] = back->out[NORM_CONV_DX_MOMENTS];
}

static const Op op_norm_conv = {
    .kernel = KERNEL_NORM_CONV,
    .infer = infer,
    .gradient = gradient,
    .accumulates = true,
    .flops = flops,
    .describe = conv_describe,
    .overwrites = {BIT(NORM_CONV_ADDEND)},
};

static void fuse_norm(Graph *graph, Node *node, int *readers)
{
    NormConvParameters parameters = {.conv = *(const ConvParameters *)node->parameters};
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
    if (!node || node->op != &op_norm_conv || node->out[1])
        return false;
    node->result = moments->result;
    node->out[1] = moments->out[0];
    node->out[2] = moments->out[1];
    node->label = arena_format(graph->arena, "%s+%s", node->label, moments->label);
    graph_infer(graph, node);
    return true;
}

/* Without a backward pass, a norm's input need not be stored. The convolution then runs in the
 * norm's place, by when its residual exists. */
static void fuse_last_norm(Graph *graph, int n, const int *readers)
{
    const Node *norm = graph->nodes[n];
    Node *node = norm->in[0]->producer;
    if (!node || node->op != &op_norm_conv || node->in[NORM_CONV_Y_MOMENTS] ||
        readers[node->out[0]->id] != 1)
        return;
    ((NormConvParameters *)node->parameters)->y_norm = *(BatchNormParameters *)norm->parameters;
    for (int i = NORM_CONV_Y_MOMENTS; i <= NORM_CONV_ADDEND; i++)
        node->in[i] = norm->in[1 + i - NORM_CONV_Y_MOMENTS];
    node->out[0] = norm->out[0];
    node->label = arena_format(graph->arena, "%s+%s", node->label, norm->label);
    graph_infer(graph, node);
    int earlier = n;
    while (graph->nodes[earlier] != node)
        earlier--;
    graph->nodes[earlier] = NULL;
    graph->nodes[n] = node;
}

static bool is_depthwise(const Node *node)
{
    return node && node->op == &op_conv &&
           conv_is_depthwise(node->parameters, node->in[0]->shape, node->out[0]->shape);
}

/* Computing the result twice costs in proportion to the input's channels. It saves six passes over
 * that result, which count only if it outgrows the caches. In bf16 they cost half as much, and the
 * bands would still be f32. */
static bool is_worth_recomputing(const Node *conv)
{
    enum { MAX_INPUT_CHANNELS = 24, MIN_FACTOR = 3, MIN_BYTES = 8 << 20 };
    if (!conv || conv->op != &op_conv || !conv_is_pointwise(conv->parameters))
        return false;
    int64_t channels = shape_columns(conv->in[0]->shape);
    Shape result = conv->out[0]->shape;
    return result.type == TYPE_F32 && channels <= MAX_INPUT_CHANNELS &&
           shape_columns(result) >= MIN_FACTOR * channels &&
           shape_elements(conv->in[1]->shape) <= MAX_EXPANSION_WEIGHTS &&
           shape_bytes(result) >= MIN_BYTES;
}

/* The start of an inverted residual block, in training, is pointwise conv -> moments, batch_norm ->
 * depthwise conv -> `last`, its moments. The depthwise conv takes over the first three, and they
 * are left without an operator. */
static void fuse_expansion(Graph *graph, const Node *last, int *readers)
{
    Node *node = last->in[0]->producer;
    const Node *norm = is_depthwise(node) ? node->in[0]->producer : NULL;
    if (!norm || !is_plain_batch_norm(norm) || readers[norm->out[0]->id] != 1)
        return;
    Node *conv = norm->in[0]->producer;
    Node *moments = norm->in[1]->producer;
    if (!is_worth_recomputing(conv) || readers[conv->out[0]->id] != 2 || !moments)
        return;
    fuse_norm(graph, node, readers);
    node->in[NORM_CONV_X] = conv->in[0];
    node->in[NORM_CONV_X_MOMENTS] = NULL;
    node->in[NORM_CONV_EXPANSION] = conv->in[1];
    node->out[NORM_CONV_EXPANDED_STATISTICS] = moments->out[1];
    node->label = arena_format(graph->arena, "%s+%s+%s", conv->label, moments->label, node->label);
    conv->op = moments->op = NULL;
}

void pass_fuse_norms(Graph *graph, bool training)
{
    int *readers = graph_count_readers(graph);
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == &op_moments)
            fuse_expansion(graph, graph->nodes[n], readers);
    for (int n = 0; n < graph->node_count; n++) {
        Node *node = graph->nodes[n];
        if (is_depthwise(node) || (node->op == &op_conv && conv_is_pointwise(node->parameters)))
            fuse_norm(graph, node, readers);
        else if (!node->op || (node->op == &op_moments && fuse_moments(graph, node)))
            graph->nodes[n] = NULL;
        else if (!training && is_unpooled_batch_norm(node))
            fuse_last_norm(graph, n, readers);
    }
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node && is_plain_batch_norm(node) && !readers[node->out[0]->id])
            graph->nodes[n] = NULL;
    }
    graph_compact(graph);
}
