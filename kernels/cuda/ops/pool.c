#include "kernels/cuda/ops/pool.h"

#include "kernels/cuda/runtime/launch_context.h"

static bool launch_pool(LaunchContext *context, const char *name, const Call *call, bool backward,
                        Error *err)
{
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
    return launch_elementwise(context, name, vector_format(to.type, a.channels), a.count, &a, err);
}

bool cuda_max_pool_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch_pool(context, "max_pool", call, false, err);
}

bool cuda_max_pool_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch_pool(context, "max_pool_gradient", call, true, err);
}

bool cuda_avg_pool_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch_pool(context, "avg_pool", call, false, err);
}

bool cuda_avg_pool_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch_pool(context, "avg_pool_gradient", call, true, err);
}
