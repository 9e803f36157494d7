#include "kernels/cuda/ops/upsample.h"

#include "kernels/cuda/runtime/launch_context.h"

static bool launch_upsample(LaunchContext *context, const Call *call, Error *err)
{
    bool backward = call->kernel == KERNEL_UPSAMPLE_GRADIENT;
    Shape x = backward ? call->out[0].shape : call->in[0].shape;
    Shape y = backward ? call->in[0].shape : call->out[0].shape;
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

CUDA_KERNEL_ALIAS(upsample, launch_upsample);
CUDA_KERNEL_ALIAS(upsample_gradient, launch_upsample);
