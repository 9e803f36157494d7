#include "kernels/cuda/ops/batch_norm.h"

#include "kernels/cuda/runtime/launch_context.h"

/* `in` is x, moments, weight, bias and the residual. */
static BatchNormInputs norm_inputs(const Gpu *gpu, const Tensor *in, Shape y,
                                   const BatchNormParameters *given)
{
    return (BatchNormInputs){
        .x = in[0].data,
        .moments = in[1].data,
        .weight = in[2].data,
        .bias = in[3].data,
        .residual = in[4].data,
        .parameters = *given,
        .group_channels = 1,
        .pooling = pooling_of(given->pool, in[0].shape, y),
        .tiling = tiling_choose(gpu->processors, in[1].shape.dims[0], y),
    };
}

bool cuda_batch_norm_kernel(LaunchContext *context, const Call *call, Error *err)
{
    BatchNormArguments a = {
        .y = call->out[0].data,
        .argmax = call->out[1].data,
        .mask = call->out[2].data,
        .in = norm_inputs(context->gpu, call->in, call->out[0].shape, call->parameters),
    };
    const char *name = a.in.parameters.pool.size[0] ? "batch_norm_pool" : "batch_norm";
    return launch_tiles(context, name, a.in.tiling, &a, err);
}

/* A derivative of 0 or 1 leaves nothing to round in dz, so the last stage can read dz in place of
 * dy and the residual or the mask. */
static void reuse_dz(BatchNormGradientArguments *a)
{
    if (!a->dz || !activation_is_clamp(a->in.parameters.activation))
        return;
    a->dy = a->dz;
    a->in.residual = NULL;
    a->in.parameters.activation = ACTIVATION_NONE;
}

bool cuda_batch_norm_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    BatchNormGradientArguments a = {
        .dx = call->out[0].data,
        .dweight = call->out[1].data,
        .dbias = call->out[2].data,
        .dz = call->out[3].data,
        .dy = call->in[0].data,
        .argmax = call->in[6].data,
        .mask = call->in[7].data,
        .in = norm_inputs(context->gpu, call->in + 1, call->in[0].shape, call->parameters),
    };
    Tiling y = a.in.tiling;
    a.input_tiling = tiling_choose(context->gpu->processors, y.groups, call->in[1].shape);
    a.partials = launch_scratch(context, tiling_partial_bytes(y, GRADIENT_SUMS));
    a.corrections = launch_scratch(context, corrections_bytes(y));
    const char *sums = a.argmax ? "batch_norm_pool_sums" : "batch_norm_sums";
    const char *gradient = a.argmax ? "batch_norm_pool_gradient" : "batch_norm_gradient";
    if (!launch_tiles(context, sums, y, &a, err))
        return false;
    reuse_dz(&a);
    return launch_kernel(context, "batch_norm_total_kernel", blocks_for_warps(y.channels), &a,
                         err) &&
           launch_tiles(context, gradient, a.input_tiling, &a, err);
}
