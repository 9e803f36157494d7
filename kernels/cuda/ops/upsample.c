#include "kernels/cuda/ops/upsample.h"

#include "kernels/cuda/runtime/launch_context.h"

static bool launch(LaunchContext *context, const Call *call, Shape x, Shape y, Error *err)
{
    UpsampleArguments a = {
        .to = call->out[0].data,
        .from = call->in[0].data,
        .columns = x.dims[2],
        .scale_h = y.dims[1] / x.dims[1],
        .scale_w = y.dims[2] / x.dims[2],
        .channels = x.dims[3],
        .count = shape_elements(call->out[0].shape),
    };
    VectorFormat format = vector_format(x.type, a.channels);
    return launch_elementwise(context, kernel_name(call->kernel), format, a.count, &a, err);
}

bool cuda_upsample_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch(context, call, call->in[0].shape, call->out[0].shape, err);
}

bool cuda_upsample_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch(context, call, call->out[0].shape, call->in[0].shape, err);
}
