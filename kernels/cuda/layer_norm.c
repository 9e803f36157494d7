#include "kernels/cuda/layer_norm.h"

#include "kernels/cuda/pass.h"

bool cuda_layer_norm_kernel(Pass *pass, const Call *call, Error *err)
{
    const LayerNormParameters *parameters = call->parameters;
    Teams teams = teams_choose(call->in[0].shape);
    LayerNormArguments a = {
        .y = call->out[0].data,
        .moments = call->out[1].data,
        .x = call->in[0].data,
        .gain = call->in[1].data,
        .bias = call->in[2].data,
        .epsilon = parameters->epsilon,
        .teams = teams,
    };
    return pass_launch_packed(pass, "layer_norm", teams.packing, teams_blocks(teams), &a, err);
}

bool cuda_layer_norm_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    const LayerNormParameters *parameters = call->parameters;
    Teams teams = teams_choose(call->in[0].shape);
    Tiling tiling = tiling_choose(1, call->in[0].shape);
    LayerNormGradientArguments a = {
        .dx = call->out[0].data,
        .dgain = call->out[1].data,
        .dbias = call->out[2].data,
        .partials = pass_scratch(pass, tiling_partial_bytes(tiling, LAYER_NORM_SUMS)),
        .dy = call->in[0].data,
        .x = call->in[1].data,
        .moments = call->in[2].data,
        .gain = call->in[3].data,
        .epsilon = parameters->epsilon,
        .teams = teams,
        .tiling = tiling,
    };
    return pass_launch_tiles(pass, "layer_norm_sums", tiling, &a, err) &&
           pass_launch(pass, "layer_norm_total_kernel", tiling_channel_blocks(tiling), &a, err) &&
           pass_launch_packed(pass, "layer_norm_gradient", teams.packing, teams_blocks(teams), &a,
                              err);
}
