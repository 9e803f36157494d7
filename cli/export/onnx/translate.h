/* Translates a model's forward graph to ONNX, operator by operator. */
#pragma once

#include "cli/export/onnx/values.h"

/* How to write one of our operators. */
typedef struct OnnxRule {
    const char *label; /* as Node.label has it before fusion */
    /* Adds nodes, and defines the outputs. */
    void (*translate)(Translation *t, const Node *node, const struct OnnxRule *rule);
    const char *type; /* optional: the ONNX operator that does the work */
} OnnxRule;

/* Each ends with a NULL label. */
extern const OnnxRule onnx_elementwise_rules[], onnx_layer_rules[], onnx_norm_rules[];

/* Adds the input, the nodes and the weights of a model that was compiled `forward_only`. `outputs`
 * gets the name of its result, [batch, outputs]. Refuses an operator that has no translation. */
bool onnx_translate(const char **outputs, OnnxModel *onnx, const Model *model,
                    const Snapshot *snapshot, Error *err);
