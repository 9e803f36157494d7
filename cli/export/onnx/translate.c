#include "cli/export/onnx/translate.h"

#include <string.h>

static const OnnxRule *find_rule(const Node *node)
{
    static const OnnxRule *const tables[] = {onnx_elementwise_rules, onnx_layer_rules,
                                             onnx_norm_rules};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const OnnxRule *rule = tables[i]; rule->label; rule++)
            if (strcmp(rule->label, node->label) == 0)
                return rule;
    return NULL;
}

static void mark_batched(Translation *t, const Node *node)
{
    bool is_batched = false;
    for (int i = 0; i < MAX_INPUTS; i++)
        if (node->in[i])
            is_batched |= node->in[i]->region == REGION_BATCH || onnx_is_batched(t, node->in[i]);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (node->out[i])
            t->values[node->out[i]->id].is_batched = is_batched;
}

bool onnx_translate(const char **outputs, OnnxModel *onnx, const Model *model,
                    const Snapshot *snapshot, Error *err)
{
    const Graph *graph = model->evaluation[0];
    Translation t = {onnx, model, snapshot, ARENA_NEW(onnx->arena, OnnxValue, graph->value_count),
                     .readers = graph_count_readers(graph)};
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        const OnnxRule *rule = find_rule(node);
        if (!rule)
            return refuse(err,
                          "%s: Lockstep cannot write the operator %s as ONNX; leave out --for, to "
                          "export safetensors",
                          node->scope, node->label);
        mark_batched(&t, node);
        t.next = graph->nodes[smaller(n + 1, graph->node_count - 1)];
        onnx->scope = node->scope;
        /* The node before may have computed it. */
        const OnnxValue *result = &t.values[node->out[0]->id];
        if (!result->names[result->order])
            rule->translate(&t, node, rule);
    }
    *outputs = onnx_read(&t, graph->nodes[graph->node_count - 1]->out[0], CHANNELS_LAST);
    return true;
}
