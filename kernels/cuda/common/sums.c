#include "kernels/cuda/common/sums.h"

#include "kernels/cuda/runtime/launch_context.h"

bool bias_gradient_queue(LaunchContext *context, BiasGradientArguments *a, Shape dy, Error *err)
{
    a->tiling = tiling_choose(context->gpu->processors, 1, dy);
    a->partials = launch_transient_scratch(context, tiling_partial_bytes(a->tiling, 1));
    return launch_tiles(context, "bias_gradient_sums", a->tiling, a, err) &&
           (a->tiling.slices == 1 || launch_kernel(context, "bias_gradient_total_kernel",
                                                   blocks_for_warps(a->columns), a, err));
}

bool cuda_bias_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    BiasGradientArguments a = {
        .dbias = call->out[0].data,
        .dx = call->out[1].data,
        .dy = call->in[0].data,
        .at = call->in[1].data,
        .bias = call->in[2].data,
        .activation = parameters->activation,
        .columns = shape_columns(call->in[0].shape),
    };
    return bias_gradient_queue(context, &a, call->in[0].shape, err);
}

bool cuda_moments_kernel(LaunchContext *context, const Call *call, Error *err)
{
    Tiling tiling =
        tiling_choose(context->gpu->processors, call->out[0].shape.dims[0], call->in[0].shape);
    MomentsArguments a = {
        .moments = call->out[0].data,
        .statistics = call->out[1].data,
        .partials = launch_scratch(context, tiling_partial_bytes(tiling, MOMENT_SUMS)),
        .x = call->in[0].data,
        .tiling = tiling,
    };
    return launch_tiles(context, "moments_sums", tiling, &a, err) &&
           launch_kernel(context, "moments_total_kernel", blocks_for_warps(tiling.channels), &a,
                         err);
}
