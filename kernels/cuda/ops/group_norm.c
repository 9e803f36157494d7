/* A group norm is a batch norm whose groups are single samples, and whose channels share moments.
 * So it runs batch norm's kernels over the tensors, and its own only between them. */
#include "kernels/cuda/ops/group_norm.h"

#include "kernels/cuda/common/sums.h"
#include "kernels/cuda/runtime/launch_context.h"

enum { MAX_WARP_PARTIALS = 8 * WARP_THREADS };

static BatchNormInputs norm_inputs(const Gpu *gpu, const Tensor *x, const Tensor *moments,
                                   const Tensor *weight, const Tensor *bias,
                                   const GroupNormParameters *given)
{
    return (BatchNormInputs){
        .x = x->data,
        .moments = moments->data,
        .weight = weight->data,
        .bias = bias->data,
        .parameters = {.epsilon = given->epsilon, .activation = given->activation},
        .group_channels = shape_columns(x->shape) / given->groups,
        .tiling = tiling_choose(gpu->processors, x->shape.dims[0], x->shape),
    };
}

/* One warp adds up a channel group. If that has many partial sums, as in one large image, a warp
 * per channel adds up the slices first. */
static bool reduce_slices(GroupSums *sums, LaunchContext *context, const double *partials,
                          int count, const BatchNormInputs *in, Error *err)
{
    Tiling tiling = in->tiling;
    *sums = (GroupSums){partials, tiling, tiling.channels / in->group_channels};
    if (tiling.slices == 1 || (int64_t)in->group_channels * tiling.slices <= MAX_WARP_PARTIALS)
        return true;
    sums->tiling.slices = 1;
    SliceSumArguments a = {
        .totals = launch_scratch(context, tiling_partial_bytes(sums->tiling, count)),
        .partials = partials,
        .count = (int64_t)count * tiling.groups * tiling.channels,
        .slices = tiling.slices,
    };
    sums->partials = a.totals;
    return launch_kernel(context, "slice_sum_kernel", blocks_for_warps(a.count), &a, err);
}

static int64_t group_blocks(GroupSums sums)
{
    return blocks_for_warps((int64_t)sums.tiling.groups * sums.channel_groups);
}

bool cuda_group_norm_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const Tensor *in = call->in;
    BatchNormArguments norm = {
        .y = call->out[0].data,
        .in = norm_inputs(context->gpu, &in[0], &call->out[1], &in[1], &in[2], call->parameters),
    };
    Tiling tiling = norm.in.tiling;
    MomentsArguments partial = {
        .partials = launch_scratch(context, tiling_partial_bytes(tiling, MOMENT_SUMS)),
        .x = norm.in.x,
        .tiling = tiling,
    };
    GroupMomentsArguments total = {.moments = call->out[1].data};
    if (!launch_tiles(context, "moments_sums", tiling, &partial, err))
        return false;
    if (!reduce_slices(&total.sums, context, partial.partials, MOMENT_SUMS, &norm.in, err))
        return false;
    if (!launch_kernel(context, "group_moments_kernel", group_blocks(total.sums), &total, err))
        return false;
    return launch_tiles(context, "batch_norm", tiling, &norm, err);
}

bool cuda_group_norm_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const Tensor *in = call->in;
    BatchNormGradientArguments a = {
        .dx = call->out[0].data,
        .dy = in[0].data,
        .in = norm_inputs(context->gpu, &in[1], &in[2], &in[3], &in[4], call->parameters),
    };
    Tiling tiling = a.input_tiling = a.in.tiling;
    a.partials = launch_scratch(context, tiling_partial_bytes(tiling, GRADIENT_SUMS));
    a.corrections = launch_scratch(context, corrections_bytes(tiling));
    GroupTotalsArguments totals = {
        .dweight = call->out[1].data,
        .dbias = call->out[2].data,
        .corrections = a.corrections,
        .moments = a.in.moments,
        .weight = a.in.weight,
        .epsilon = a.in.parameters.epsilon,
    };
    if (!launch_tiles(context, "batch_norm_sums", tiling, &a, err))
        return false;
    if (!reduce_slices(&totals.sums, context, a.partials, GRADIENT_SUMS, &a.in, err))
        return false;
    if (!launch_kernel(context, "group_totals_kernel", blocks_for_warps(tiling.channels), &totals,
                       err))
        return false;
    if (!launch_kernel(context, "group_corrections_kernel", group_blocks(totals.sums), &totals,
                       err))
        return false;
    return launch_tiles(context, "batch_norm_gradient", tiling, &a, err);
}
