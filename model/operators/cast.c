/* Conversions to a float type: cast, and normalize, which also scales and shifts stored samples. */
#include "model/operators/operators.h"

/* Node.result gives only the type. */
static void infer(Shape out[], const Node *node)
{
    out[0] = node->in[0]->shape;
    out[0].type = node->result.type;
}

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[0] = graph_cast(graph, dy, node->in[0]->shape.type);
}

static bool fuse(Node *node, const Node *next)
{
    if (next->op != &op_cast)
        return false;
    node->result = next->result;
    return true;
}

const Op op_cast = {.kernel = KERNEL_CAST, .infer = infer, .gradient = gradient, .fuse = fuse};
static const Op op_normalize = {.kernel = KERNEL_NORMALIZE, .infer = infer, .fuse = fuse};

Value *graph_cast(Graph *graph, Value *x, DataType type)
{
    return graph_add(graph, (Node){.op = &op_cast, .in = {x}, .result = {.type = type}})->out[0];
}

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift)
{
    Node node = {.op = &op_normalize, .in = {stored, scale, shift}, .result = {.type = TYPE_F32}};
    return graph_add(graph, node)->out[0];
}

Value *weight_before_cast(Value *x)
{
    bool is_cast = x->producer && x->producer->op == &op_cast;
    return is_cast && x->producer->in[0]->region == REGION_WEIGHTS ? x->producer->in[0] : x;
}
