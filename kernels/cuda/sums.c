#include "kernels/cuda/sums.h"

#include "kernels/cuda/pass.h"

bool cuda_bias_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    Tiling tiling = tiling_choose(1, call->in[0].shape);
    BiasGradientArguments a = {
        .dbias = call->out[0].data,
        .dx = call->out[1].data,
        .partials = pass_scratch(pass, tiling_partial_bytes(tiling, 1)),
        .dy = call->in[0].data,
        .y = call->in[1].data,
        .activation = parameters->activation,
        .tiling = tiling,
    };
    return pass_launch_tiles(pass, "bias_gradient_sums", tiling, &a, err) &&
           pass_launch(pass, "bias_gradient_total_kernel", tiling_channel_blocks(tiling), &a, err);
}

bool cuda_moments_kernel(Pass *pass, const Call *call, Error *err)
{
    Tiling tiling = tiling_choose(call->out[0].shape.dims[0], call->in[0].shape);
    MomentsArguments a = {
        .moments = call->out[0].data,
        .statistics = call->out[1].data,
        .partials = pass_scratch(pass, tiling_partial_bytes(tiling, MOMENT_SUMS)),
        .x = call->in[0].data,
        .tiling = tiling,
    };
    return pass_launch_tiles(pass, "moments_sums", tiling, &a, err) &&
           pass_launch(pass, "moments_total_kernel", tiling_channel_blocks(tiling), &a, err);
}
