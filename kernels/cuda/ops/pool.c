#include "kernels/cuda/ops/pool.h"

#include "kernels/cuda/runtime/launch_context.h"

static bool launch_pool(LaunchContext *context, const Call *call, Error *err)
{
    bool backward =
        call->kernel == KERNEL_MAX_POOL_GRADIENT || call->kernel == KERNEL_AVG_POOL_GRADIENT;
    Shape from = call->in[0].shape;
    Shape to = call->out[0].shape;
    PoolArguments a = {
        .to = call->out[0].data,
        .from = call->in[0].data,
        .argmax = backward ? call->in[1].data : call->out[1].data,
        .window = *(const Window *)call->parameters,
        .input = plane_of(backward ? to : from),
        .output = plane_of(backward ? from : to),
        .channels = shape_columns(to),
        .count = shape_elements(to),
    };
    VectorFormat format = vector_format(to.type, a.channels);
    return launch_elementwise(context, kernel_name(call->kernel), format, a.count, &a, err);
}

CUDA_KERNEL_ALIAS(max_pool, launch_pool);
CUDA_KERNEL_ALIAS(max_pool_gradient, launch_pool);
CUDA_KERNEL_ALIAS(avg_pool, launch_pool);
CUDA_KERNEL_ALIAS(avg_pool_gradient, launch_pool);
