/* Rotary positions for q and k together, in place. The gradient needs neither of them. */
#include "model/operators/operators.h"

enum { Q, K };

static void infer(Shape out[], const Node *node)
{
    out[Q] = node->in[Q]->shape;
    out[K] = node->in[K]->shape;
}

#define ROTARY .kernel = KERNEL_ROTARY, .infer = infer, .overwrites = {BIT(Q), BIT(K)}

static const Op op_gradient = {"rotary_gradient", ROTARY};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dq)
{
    RotaryParameters parameters = {.inverse = true};
    Node request = {
        &op_gradient, GRAPH_KEEP(graph, parameters),
        .in = {dq, node->out[K]->gradient, node->in[ROTARY_POSITIONS], node->in[ROTARY_TABLE]}};
    const Node *back = graph_add(graph, request);
    dx[Q] = back->out[Q];
    dx[K] = back->out[K];
}

static const Op op_rotary = {ROTARY, .gradient = gradient, .autocast_inputs = BIT(Q) | BIT(K)};

Node *graph_rotary(Graph *graph, Value *q, Value *k, Value *positions, Value *table)
{
    RotaryParameters parameters = {.inverse = false};
    Node node = {&op_rotary, GRAPH_KEEP(graph, parameters), .in = {q, k, positions, table}};
    return graph_add(graph, node);
}
