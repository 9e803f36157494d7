/* Stored values become the floats that the model sees. */
#include "model/operators/operators.h"

static const Op op_normalize = {
    .name = "normalize",
    .kernel = KERNEL_NORMALIZE,
    .infer = infer_converted,
    .fuse = fuse_cast,
};

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift)
{
    Node node = {.op = &op_normalize, .in = {stored, scale, shift}, .result = {.type = TYPE_F32}};
    return graph_add(graph, node)->out[0];
}
