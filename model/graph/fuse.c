#include "model/graph/passes.h"

static bool can_vanish(const Value *value, const int *readers)
{
    return value && value->producer && value->producer->out[0] == value &&
           value->region == REGION_ARENA && readers[value->id] == 1;
}

static void fuse(Graph *graph, bool matmuls)
{
    const int *readers = graph_count_readers(graph);
    int *position = ARENA_NEW(graph->arena, int, graph->value_count); /* of a value's producer */
    for (int n = 0; n < graph->node_count; n++) {
        const Node *next = graph->nodes[n];
        position[next->out[0]->id] = n;
        for (int i = 0; i < MAX_INPUTS; i++) {
            const Value *between = next->in[i];
            if (!can_vanish(between, readers))
                continue;
            Node *node = between->producer;
            bool is_matmul = node->op->flops != NULL;
            if (is_matmul != matmuls || !node->op->fuse || !node->op->fuse(node, next))
                continue;
            /* It runs in the reader's place, by when the reader's other inputs exist. */
            graph->nodes[position[between->id]] = NULL;
            graph->nodes[n] = node;
            node->out[0] = next->out[0];
            node->label = arena_format(graph->arena, "%s+%s", node->label, next->label);
            graph_infer(graph, node);
            break;
        }
    }
    graph_compact(graph);
}

/* Matmuls go second: a bias that one of them had fused could no longer fuse its activation. */
void pass_fuse(Graph *graph)
{
    fuse(graph, false);
    fuse(graph, true);
}
