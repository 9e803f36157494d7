#include "model/graph/decode.h"

#include "kernels/decode.h"
#include "model/operators/operators.h"

enum { Q, K, V };

/* Node.result is the shape of the values. */
static void infer_cache(Shape out[], const Node *node)
{
    const int64_t *dims = node->result.dims;
    out[0] = SHAPE(TYPE_F32, dims[0], dims[1] / KEY_BLOCK, dims[2], KEY_BLOCK);
    out[1] = node->result;
}

static const Op op_cache_store = {.kernel = KERNEL_CACHE_STORE, .infer = infer_cache};
/* These two take over the output of the node that they replace. */
static const Op op_cached_attention = {.kernel = KERNEL_CACHED_ATTENTION};
static const Op op_matvec = {.kernel = KERNEL_MATVEC};

/* Empties the graph's list, for a pass that adds the nodes again with others among them. */
static Node **take_nodes(int *count, Graph *graph)
{
    Node **nodes = graph->nodes;
    *count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = 0;
    return nodes;
}

static bool is_causal_attention(const Node *node)
{
    return node->op->kernel == KERNEL_ATTENTION &&
           ((const AttentionParameters *)node->parameters)->causal;
}

/* [G, L, D] */
static Shape cached_values_shape(const Node *attention, int64_t length)
{
    const AttentionParameters *parameters = attention->parameters;
    int64_t width = shape_columns(attention->out[0]->shape);
    int64_t size = width / parameters->heads;
    int64_t key_width = attention->in[K] ? shape_columns(attention->in[K]->shape)
                                         : (shape_columns(attention->in[Q]->shape) - width) / 2;
    return SHAPE(TYPE_F32, key_width / size, round_up(length, KEY_BLOCK), size);
}

int64_t pass_cache_attention(Graph *graph, Value *positions, int64_t length)
{
    int64_t bytes = 0;
    int count;
    Node **nodes = take_nodes(&count, graph);
    for (int n = 0; n < count && !graph->failed; n++) {
        Node *node = nodes[n];
        if (is_causal_attention(node)) {
            Node request = {&op_cache_store, .result = cached_values_shape(node, length),
                            .in = {node->in[Q], node->in[K], node->in[V], positions}};
            Value *const *cache = graph_add(graph, request)->out;
            int64_t each = round_up(shape_bytes(request.result), TENSOR_ALIGNMENT);
            value_place(cache[0], "keys", REGION_CACHE, bytes);
            value_place(cache[1], "values", REGION_CACHE, bytes + each);
            bytes += 2 * each;
            if (shape_elements(positions->shape) == 1)
                *node = (Node){&op_cached_attention, .out = {node->out[0]},
                               .in = {node->in[Q], cache[0], cache[1], positions}};
        }
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
    return bytes;
}

void pass_matvec(Graph *graph)
{
    for (int n = 0; n < graph->node_count; n++) {
        Node *node = graph->nodes[n];
        if (node->op->kernel == KERNEL_MATMUL && shape_rows(node->out[0]->shape) == 1)
            node->op = &op_matvec;
    }
}

static bool widens(const Node *node, int input)
{
    return (node->op == &op_matvec && input == 1) ||
           (node->op->kernel == KERNEL_GATHER && input == 0);
}

void pass_widen_weights(Graph *graph)
{
    int count;
    Node **nodes = take_nodes(&count, graph);
    for (int n = 0; n < count; n++) {
        Node *node = nodes[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            if (node->in[i] && node->in[i]->shape.type == TYPE_BF16 && !widens(node, i))
                node->in[i] = graph_cast(graph, node->in[i], TYPE_F32);
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
}
