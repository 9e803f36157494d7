#include "kernels/cuda/attention/rotary.h"

#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/sequence.h"

bool cuda_rotary_kernel(LaunchContext *context, const Call *call, Error *err)
{
    Shape q = call->in[0].shape, k = call->in[1].shape;
    int64_t size = shape_columns(call->in[ROTARY_TABLE].shape);
    RotaryArguments a = {
        .rotated_q = call->out[0].data,
        .rotated_k = call->out[1].data,
        .q = call->in[0].data,
        .k = call->in[1].data,
        .positions = call->in[ROTARY_POSITIONS].data,
        .table = call->in[ROTARY_TABLE].data,
        .q_heads = shape_columns(q) / size,
        .k_heads = shape_columns(k) / size,
        .pairs = size / 2,
        .count = (shape_elements(q) + shape_elements(k)) / 2,
        .sign = ((const RotaryParameters *)call->parameters)->inverse ? -1 : 1,
    };
    return launch_elementwise(context, "rotary", vector_format(q.type, a.pairs), a.count, &a, err);
}
