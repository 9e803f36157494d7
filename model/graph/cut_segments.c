#include "model/graph/passes.h"

#include <math.h>

/* Of a node's first output, unless that is a weight's cast, which will be gone. */
static int64_t activation_bytes(const Node *node)
{
    const Value *source = node->in[0];
    bool is_weight =
        source && (source->region == REGION_WEIGHTS || source->region == REGION_FROZEN);
    return is_weight && !node->in[1] ? 0 : shape_bytes(node->out[0]->shape);
}

/* For each node, the bytes that a cut after it would keep: those that later nodes read. */
static int64_t *bytes_across(const Graph *graph)
{
    int *last_reader = ARENA_NEW(graph->arena, int, graph->value_count);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < MAX_INPUTS; i++)
            if (graph->nodes[n]->in[i])
                last_reader[graph->nodes[n]->in[i]->id] = n;
    int64_t *across = ARENA_NEW(graph->arena, int64_t, graph->node_count);
    for (int n = 0; n < graph->node_count; n++) {
        const Value *out = graph->nodes[n]->out[0];
        int64_t bytes = activation_bytes(graph->nodes[n]);
        across[n] += bytes + (n ? across[n - 1] : 0);
        across[larger(n, last_reader[out->id])] -= bytes;
    }
    return across;
}

/* The last node of the segment that starts at `first`: the cheapest cut that leaves it between half
 * and one and a half times the `wanted` bytes. Or -1, if the graph ends before that. */
static int find_cut(const Graph *graph, const int64_t *across, int first, int64_t wanted)
{
    int cut = -1;
    int64_t bytes = 0;
    for (int n = first; n < graph->node_count; n++) {
        bytes += activation_bytes(graph->nodes[n]);
        if (cut >= 0 && bytes > wanted + wanted / 2)
            return cut;
        if (bytes >= wanted / 2 && (cut < 0 || across[n] <= across[cut]))
            cut = n;
    }
    return -1;
}

void pass_cut_segments(Graph *graph)
{
    int64_t total = 0;
    int count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        total += activation_bytes(graph->nodes[n]);
        count += activation_bytes(graph->nodes[n]) > 0;
    }
    int64_t wanted = total / (int64_t)ceil(sqrt(count));
    const int64_t *across = bytes_across(graph);
    int first = 0;
    for (int segment = 1;; segment++) {
        int cut = find_cut(graph, across, first, wanted);
        if (cut < 0)
            return;
        while (first <= cut)
            graph->nodes[first++]->segment = segment;
    }
}
