#include "kernels/cuda/ops/pool.h"

#include "kernels/cuda/ops/general.h"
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

/* A global pool has too few outputs to give each a thread of its own. */
bool cuda_avg_pool_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const Window *window = call->parameters;
    const int64_t *x = call->in[0].shape.dims;
    if (window->size[0] != x[1] || window->size[1] != x[2] || window->padding[0] ||
        window->padding[1])
        return launch_pool(context, call, err);
    SumAxisParameters sizes = {(int32_t)x[0], (int32_t)(x[1] * x[2]), (int32_t)x[3]};
    Call sum = {KERNEL_SUM_AXIS, &sizes, .in = {call->in[0]}, .out = {call->out[0]}};
    return sum_axis_queue(context, &sum, (float)sizes.rows, err);
}

CUDA_KERNEL_ALIAS(max_pool, launch_pool);
CUDA_KERNEL_ALIAS(max_pool_gradient, launch_pool);
CUDA_KERNEL_ALIAS(avg_pool_gradient, launch_pool);
