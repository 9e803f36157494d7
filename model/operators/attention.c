/* Attention within each sequence of a packed micro-batch. The gradient computes the probabilities
 * again from the log-sum-exp, so nothing that grows with the square of a length is
 * kept. */
#include "model/operators/operators.h"

#include <string.h>

enum { Q, K, V };

static int64_t width_of(const Node *node)
{
    return node->in[Q]->shape.dims[1] / (node->in[K] ? 1 : 3);
}

static void infer(Shape out[], const Node *node)
{
    const AttentionParameters *attention = node->parameters;
    Shape q = node->in[Q]->shape;
    out[0] = SHAPE(q.type, q.dims[0], width_of(node));
    out[1] = SHAPE(TYPE_F32, q.dims[0], attention->heads);
}

static void infer_gradient(Shape out[], const Node *node)
{
    for (int i = Q; i <= V && node->in[i]; i++)
        out[i] = node->in[i]->shape;
}

/* As if the sequences were of one length. */
static double flops(const Node *node)
{
    const AttentionParameters *attention = node->parameters;
    double tokens = (double)node->in[Q]->shape.dims[0];
    double length = tokens / (double)node->in[ATTENTION_SPANS]->shape.dims[0];
    return (attention->causal ? 2 : 4) * tokens * length * (double)width_of(node);
}

static double gradient_flops(const Node *node)
{
    return 2 * flops(node);
}

static double needed_flops(const Node *node, const Occupancy *occupancy)
{
    const AttentionParameters *attention = node->parameters;
    int64_t pairs =
        attention->causal ? (occupancy->pairs + occupancy->tokens) / 2 : occupancy->pairs;
    return 4 * (double)pairs * (double)width_of(node);
}

/* The scores that it computes again do not count. */
static double needed_gradient_flops(const Node *node, const Occupancy *occupancy)
{
    return 2 * needed_flops(node, occupancy);
}

static ShortText describe(const Node *node)
{
    const AttentionParameters *attention = node->parameters;
    int64_t group = node->in[K] ? width_of(node) / node->in[K]->shape.dims[1] : 1;
    const char *causal = attention->causal ? ", causal" : "";
    if (group == 1)
        return short_text("%d heads%s", attention->heads, causal);
    return short_text("%d heads in groups of %d%s", attention->heads, (int)group, causal);
}

static const Op op_gradient = {
    .kernel = KERNEL_ATTENTION_GRADIENT,
    .infer = infer_gradient,
    .flops = gradient_flops,
    .needed_flops = needed_gradient_flops,
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node request = {.op = &op_gradient, node->parameters};
    memcpy(request.in, node->in, sizeof request.in);
    request.in[ATTENTION_Y] = node->out[0];
    request.in[ATTENTION_LOGSUMEXP] = node->out[1];
    request.in[ATTENTION_DY] = dy;
    const Node *back = graph_add(graph, request);
    for (int i = Q; i <= V; i++)
        dx[i] = back->out[i];
}

static const Op op_attention = {
    .kernel = KERNEL_ATTENTION,
    .infer = infer,
    .gradient = gradient,
    .flops = flops,
    .needed_flops = needed_flops,
    .describe = describe,
    .autocast_inputs = BIT(Q) | BIT(K) | BIT(V),
};

Value *graph_attention(Graph *graph, AttentionInputs inputs, RngCounters rng,
                       AttentionParameters parameters)
{
    Node node = {&op_attention, GRAPH_KEEP(graph, parameters),
                 .in = {inputs.q, inputs.k, inputs.v, inputs.spans, rng.place, rng.token_indices}};
    return graph_add(graph, node)->out[0];
}
