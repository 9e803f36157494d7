#include "model/graph/passes.h"

#include <string.h>

typedef struct Rewriter {
    Graph *graph;
    Node **nodes; /* these three are from before the pass */
    int node_count;
    int value_count;
    bool *is_kept;  /* by value: another segment reads it, so it is not recomputed */
    Value **copies; /* by value: the recomputed one */
} Rewriter;

static void use_copies(Node *node, const Rewriter *rewriter)
{
    for (int i = 0; i < MAX_INPUTS; i++) {
        const Value *in = node->in[i];
        if (in && in->id < rewriter->value_count && rewriter->copies[in->id])
            node->in[i] = rewriter->copies[in->id];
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
        if (node->out[i] && !rewriter->is_kept[node->out[i]->id])
            rewriter->copies[node->out[i]->id] = copy->out[i];
}

static void repeat_segment(const Rewriter *rewriter, int segment)
{
    for (int n = 0; n < rewriter->graph->forward_nodes; n++)
        if (rewriter->nodes[n]->segment == segment)
            repeat_node(rewriter, rewriter->nodes[n]);
}

/* Empties the graph. The pass appends each node again, after the copies that it reads. */
static Rewriter rewriter_begin(Graph *graph)
{
    Rewriter rewriter = {graph,
                         graph->nodes,
                         graph->node_count,
                         graph->value_count,
                         ARENA_NEW(graph->arena, bool, graph->value_count),
                         ARENA_NEW(graph->arena, Value *, graph->value_count)};
    graph->nodes = NULL;
    graph->node_count = 0;
    return rewriter;
}

void pass_recompute(Graph *graph)
{
    Rewriter rewriter = rewriter_begin(graph);
    for (int n = 0; n < graph->forward_nodes; n++) {
        for (int i = 0; i < MAX_INPUTS; i++) {
            const Value *in = rewriter.nodes[n]->in[i];
            if (in && in->producer && in->producer->segment != rewriter.nodes[n]->segment)
                rewriter.is_kept[in->id] = true;
        }
    }
    int repeated = 0;
    for (int n = 0; n < rewriter.node_count; n++) {
        Node *node = rewriter.nodes[n];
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
    Rewriter rewriter = rewriter_begin(graph);
    for (int n = 0; n < rewriter.node_count; n++) {
        Node *node = rewriter.nodes[n];
        for (int i = 0; n >= graph->forward_nodes && i < MAX_INPUTS; i++) {
            const Node *source = node->in[i] ? node->in[i]->producer : NULL;
            if (source && !rewriter.copies[node->in[i]->id] && source->op->is_cheap &&
                source->op->is_cheap(source))
                repeat_node(&rewriter, source);
        }
        use_copies(node, &rewriter);
        ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    }
}
