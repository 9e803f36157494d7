#include "model/graph/passes.h"

void pass_prune(Graph *graph)
{
    bool *read = ARENA_NEW(graph->arena, bool, graph->value_count);
    for (int n = graph->node_count - 1; n >= 0; n--) {
        Node *node = graph->nodes[n];
        bool needed = false;
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            const Value *out = node->out[i];
            if (out && (out->region != REGION_ARENA || read[out->id]))
                needed = true;
            else if (node->op->optional_outputs & BIT(i))
                node->out[i] = NULL;
        }
        for (int i = 0; needed && i < MAX_INPUTS; i++)
            if (node->in[i])
                read[node->in[i]->id] = true;
        if (!needed)
            graph->nodes[n] = NULL;
    }
    graph_compact(graph);
}
