/* A copy in another floating-point type, or in the same. */
#include "model/operators/operators.h"

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    dx[0] = graph_cast(graph, dy, node->in[0]->shape.type);
}

const Op op_cast = {
    .name = "cast",
    .kernel = KERNEL_CAST,
    .infer = infer_converted,
    .gradient = gradient,
    .fuse = fuse_cast,
};

Value *graph_cast(Graph *graph, Value *x, DataType type)
{
    return graph_add(graph, (Node){.op = &op_cast, .in = {x}, .result = {.type = type}})->out[0];
}

bool infer_converted(Shape out[], const Node *node, Error *err)
{
    (void)err;
    out[0] = node->in[0]->shape;
    out[0].type = node->result.type;
    return true;
}

bool fuse_cast(Node *node, const Node *next)
{
    if (next->op != &op_cast)
        return false;
    node->result = next->result;
    return true;
}

Value *before_narrowing(Value *x)
{
    Value *source = x->producer ? x->producer->in[0] : NULL;
    return source && source->region == REGION_WEIGHTS && x->producer->op == &op_cast ? source : x;
}
