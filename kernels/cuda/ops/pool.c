#include "kernels/cuda/ops/pool.h"

#include "kernels/cuda/runtime/launch_context.h"

static bool launch_pool(LaunchContext *context, const Call *call, Error *err)
{
    bool backward =
        call->kernel == KERNEL_MAX_POOL_GRADIENT || call->kernel == KERNEL_AVG_POOL_GRADIENT;
    const Window *window = call->parameters;
    Shape from = call->in[0].shape;
    Shape to = call->out[0].shape;
    PoolArguments a = {
        .to = call->out[0].data,
        .from = call->in[0].data,
        .argmax = backward ? call->in[1].data : call->out[1].data,
        .pooling = backward ? pooling_of(*window, to, from) : pooling_of(*window, from, to),
        .count = shape_elements(to),
    };
    VectorFormat format = vector_format(to.type, a.pooling.channels);
    return launch_elementwise(context, kernel_name(call->kernel), format, a.count, &a, err);
}

CUDA_KERNEL_ALIAS(max_pool, launch_pool);
CUDA_KERNEL_ALIAS(max_pool_gradient, launch_pool);
CUDA_KERNEL_ALIAS(avg_pool, launch_pool);
CUDA_KERNEL_ALIAS(avg_pool_gradient, launch_pool);
