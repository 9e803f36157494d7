#include "model/graph/passes.h"

#include <string.h>

typedef struct Rewriter {
    Graph *graph;
    Node *const *forward;
    int values;   /* before this pass */
    bool *leaves; /* by value: another segment reads it */
    Value **again;
} Rewriter;

static void use_copies(Node *node, const Rewriter *rewriter)
{
    for (int i = 0; i < MAX_INPUTS; i++) {
        const Value *in = node->in[i];
        if (in && in->id < rewriter->values && rewriter->again[in->id])
            node->in[i] = rewriter->again[in->id];
    }
}

/* pass_prune removes the copies that no gradient reads. */
static void repeat_node(const Rewriter *rewriter, const Node *node)
{
    Node request = {node->op, node->parameters, .result = node->result, .label = node->label};
    memcpy(request.in, node->in, sizeof request.in);
    use_copies(&request, rewriter);
    graph_follow(rewriter->graph, node);
    const Node *copy = graph_add(rewriter->graph, request);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (node->out[i] && !rewriter->leaves[node->out[i]->id])
            rewriter->again[node->out[i]->id] = copy->out[i];
}

static void repeat_segment(const Rewriter *rewriter, int segment)
{
    for (int n = 0; n < rewriter->graph->forward_nodes; n++)
        if (rewriter->forward[n]->segment == segment)
            repeat_node(rewriter, rewriter->forward[n]);
}

static Rewriter rewriter_new(Graph *graph)
{
    return (Rewriter){graph, graph->nodes, graph->value_count,
                      ARENA_NEW(graph->arena, bool, graph->value_count),
                      ARENA_NEW(graph->arena, Value *, graph->value_count)};
}

void pass_recompute(Graph *graph)
{
    Node **nodes = graph->nodes;
    int count = graph->node_count;
    Rewriter rewriter = rewriter_new(graph);
    for (int n = 0; n < graph->forward_nodes; n++) {
        for (int i = 0; i < MAX_INPUTS; i++) {
            const Value *in = nodes[n]->in[i];
            if (in && in->producer && in->producer->segment != nodes[n]->segment)
                rewriter.leaves[in->id] = true;
        }
    }
    graph->nodes = NULL;
    graph->node_count = 0;
    int repeated = 0;
    for (int n = 0; n < count; n++) {
        Node *node = nodes[n];
        if (n >= graph->forward_nodes && node->segment && node->segment != repeated) {
            repeated = node->segment;
            repeat_segment(&rewriter, repeated);
        }
        use_copies(node, &rewriter);
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
}

void pass_repeat_cheap(Graph *graph)
{
    Node **nodes = graph->nodes;
    int count = graph->node_count;
    Rewriter rewriter = rewriter_new(graph);
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int n = 0; n < count; n++) {
        Node *node = nodes[n];
        for (int i = 0; n >= graph->forward_nodes && i < MAX_INPUTS; i++) {
            const Node *source = node->in[i] ? node->in[i]->producer : NULL;
            if (source && !rewriter.again[node->in[i]->id] && source->op->is_cheap &&
                source->op->is_cheap(source))
                repeat_node(&rewriter, source);
        }
        use_copies(node, &rewriter);
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
}
