/* Stored values become the floats that the model sees. */
#include "model/operators.h"

static bool infer(Shape out[], const Node *node, Error *err)
{
    (void)err;
    out[0] = node->in[0]->shape;
    out[0].type = TYPE_F32;
    return true;
}

static const Op op_normalize = {.name = "normalize", .kernel = KERNEL_NORMALIZE, .infer = infer};

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift)
{
    return graph_add(graph, (Node){.op = &op_normalize, .in = {stored, scale, shift}})->out[0];
}
