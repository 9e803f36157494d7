/* LayerNorm and RMSNorm: each row is normalised by itself. */
#include "model/operators/operators.h"

enum { X, WEIGHT, BIAS };

static void infer(Shape out[], const Node *node)
{
    out[0] = node->in[X]->shape;
    out[1] = SHAPE(TYPE_F32, shape_rows(out[0]), 2);
}

static const Op op_gradient = {
    .kernel = KERNEL_LAYER_NORM_GRADIENT,
    .infer = infer_norm_gradient,
    .optional_outputs = BIT(WEIGHT) | BIT(BIAS),
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node request = {&op_gradient, node->parameters,
                    .in = {dy, node->in[X], node->out[1], node->in[WEIGHT]}};
    const Node *back = graph_add(graph, request);
    for (int i = X; i <= BIAS && node->in[i]; i++)
        dx[i] = back->out[i];
}

static const Op op_layer_norm = {
    .kernel = KERNEL_LAYER_NORM,
    .infer = infer,
    .gradient = gradient,
    .autocast_inputs = BIT(X),
};

Value *graph_layer_norm(Graph *graph, Value *x, Value *weight, Value *bias, float epsilon)
{
    LayerNormParameters parameters = {.epsilon = epsilon};
    Node node = {&op_layer_norm, GRAPH_KEEP(graph, parameters), .in = {x, weight, bias}};
    return graph_add(graph, node)->out[0];
}

Value *graph_rms_norm(Graph *graph, Value *x, Value *weight, float epsilon)
{
    LayerNormParameters parameters = {epsilon, .is_rms = true};
    Node node = {&op_layer_norm, GRAPH_KEEP(graph, parameters), {x, weight}, .label = "rms_norm"};
    return graph_add(graph, node)->out[0];
}
