/* Losses. Each kernel writes the logits' gradient beside the metrics, in the forward pass. */
#include "model/operators/operators.h"

static void infer(Shape out[], const Node *node)
{
    out[0] = SHAPE(TYPE_F32, METRIC_COUNT);
    out[1] = node->in[0]->shape;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    (void)graph;
    (void)dy;
    dx[0] = node->out[1];
}

#define LOSS \
    .infer = infer, .gradient = gradient, .overwrites = {[1] = BIT(0)}, .optional_outputs = BIT(1)

static const Op op_cross_entropy = {.kernel = KERNEL_CROSS_ENTROPY, LOSS};
static const Op op_squared_error = {.kernel = KERNEL_SQUARED_ERROR, LOSS};
static const Op op_binary_cross_entropy = {.kernel = KERNEL_BINARY_CROSS_ENTROPY, LOSS};

Node *graph_cross_entropy(Graph *graph, Value *logits, ClassTargets targets,
                          LossParameters parameters)
{
    Node node = {
        &op_cross_entropy, GRAPH_KEEP(graph, parameters),
        .in = {logits, targets.labels, targets.weights, targets.labels_b, targets.lambdas}};
    return graph_add(graph, node);
}

Node *graph_squared_error(Graph *graph, Value *logits, Value *labels, Value *values,
                          LossParameters parameters)
{
    Node node = {&op_squared_error, GRAPH_KEEP(graph, parameters), .in = {logits, labels, values}};
    return graph_add(graph, node);
}

Node *graph_binary_cross_entropy(Graph *graph, Value *logits, Value *labels, Value *values,
                                 Value *positive_weights, LossParameters parameters)
{
    Node node = {&op_binary_cross_entropy, GRAPH_KEEP(graph, parameters),
                 .in = {logits, labels, values, positive_weights}};
    return graph_add(graph, node);
}

static void infer_scores(Shape out[], const Node *node)
{
    out[0] = SHAPE(TYPE_F32, 1 + 2 * shape_columns(node->in[0]->shape));
}

static const Op op_class_scores = {.kernel = KERNEL_CLASS_SCORES, .infer = infer_scores};

Value *graph_class_scores(Graph *graph, Value *logits, Value *labels)
{
    return graph_add(graph, (Node){.op = &op_class_scores, .in = {logits, labels}})->out[0];
}
