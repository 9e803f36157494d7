#include "kernels/cuda/ops/layer_norm.h"

#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/sequence.h"

enum {
    GRADIENT_BLOCKS_PER_SM = 2, /* all in one wave */
    MIN_GROUP_THREADS = 8,
    MIN_GROUP_ROWS = 4, /* to pay for storing its sums */
};

/* The name of a NORM_KERNEL, for a call whose first input has the type T. */
#define NAME_FOR(name, call, z) \
    ((z).shape.type == (call)->in[0].shape.type ? (name) : name "_f32_residual")

static bool launch_norm(LaunchContext *context, LayerNormArguments *a, const Call *call, Tensor z,
                        Error *err)
{
    a->mapping = row_mapping_choose(call->in[0].shape);
    return launch_variant(context, NAME_FOR("layer_norm", call, z), a->mapping.format,
                          row_mapping_blocks(a->mapping), a, err);
}

bool cuda_layer_norm_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const LayerNormParameters *parameters = call->parameters;
    LayerNormArguments a = {
        .y = call->out[0].data,
        .moments = call->out[1].data,
        .x = call->in[0].data,
        .weight = call->in[1].data,
        .norm_bias = call->in[2].data,
        .epsilon = parameters->epsilon,
        .is_rms = parameters->is_rms,
    };
    return launch_norm(context, &a, call, call->in[0], err);
}

bool cuda_residual_norm_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const ResidualNormParameters *parameters = call->parameters;
    LayerNormArguments a = {
        .y = call->out[0].data,
        .z = call->out[1].data,
        .moments = call->out[2].data,
        .x = call->in[0].data,
        .bias = call->in[1].data,
        .residual = call->in[2].data,
        .weight = call->in[3].data,
        .norm_bias = call->in[4].data,
        .dropout = {parameters->dropout, call->in[5].data, call->in[6].data},
        .epsilon = parameters->epsilon,
        .is_rms = parameters->is_rms,
    };
    return launch_norm(context, &a, call, call->out[1], err);
}

static RowGroups row_groups_choose(RowMapping mapping, int processors)
{
    int64_t vectors = mapping.columns / mapping.format.width;
    RowGroups groups = {.threads = MIN_GROUP_THREADS,
                        .column_tiles = divide_up(vectors, BLOCK_THREADS)};
    while (groups.threads < divide_up(vectors, groups.column_tiles))
        groups.threads += smaller(groups.threads, WARP_THREADS);
    groups.in_block = BLOCK_THREADS / groups.threads;
    int64_t blocks = divide_up(mapping.rows, (int64_t)groups.in_block * MIN_GROUP_ROWS);
    int64_t wave = larger(GRADIENT_BLOCKS_PER_SM * processors / groups.column_tiles, 1);
    groups.count = smaller(blocks, wave) * groups.in_block;
    return groups;
}

/* Fills in what the gradients of layer_norm and residual_norm share. */
static bool launch_gradient(LaunchContext *context, LayerNormGradientArguments *a, const Call *call,
                            Error *err)
{
    RowMapping mapping = a->mapping = row_mapping_choose(call->in[0].shape);
    RowGroups groups = a->groups = row_groups_choose(mapping, context->gpu->processors);
    int64_t sums = LAYER_NORM_SUMS;
    while (sums && !a->sums[sums - 1])
        sums--;
    a->dy = call->in[0].data;
    a->z = call->in[1].data;
    a->moments = call->in[2].data;
    a->weight = call->in[3].data;
    a->partials = launch_scratch(context, sizeof(float) * sums * groups.count * mapping.columns);
    if (groups.column_tiles > 1) {
        a->row_sums = launch_scratch(context, sizeof(float) * 2 * mapping.rows);
        if (!launch_variant(context, NAME_FOR("layer_norm_row_sums", call, call->in[1]),
                            mapping.format, row_mapping_blocks(mapping), a, err))
            return false;
    }
    int64_t blocks = (int64_t)groups.count / groups.in_block * groups.column_tiles;
    if (!launch_variant(context, NAME_FOR("layer_norm_gradient", call, call->in[1]), mapping.format,
                        blocks, a, err))
        return false;
    return !sums || launch_kernel(context, "layer_norm_total_kernel",
                                  sums * divide_up(mapping.columns, TOTAL_COLUMNS), a, err);
}

bool cuda_layer_norm_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const LayerNormParameters *parameters = call->parameters;
    LayerNormGradientArguments a = {
        .dresidual = call->out[0].data,
        .sums[SUM_FOR_WEIGHT] = call->out[1].data,
        .sums[SUM_FOR_NORM_BIAS] = call->out[2].data,
        .epsilon = parameters->epsilon,
        .is_rms = parameters->is_rms,
    };
    return launch_gradient(context, &a, call, err);
}

bool cuda_residual_norm_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const ResidualNormParameters *parameters = call->parameters;
    LayerNormGradientArguments a = {
        .dx = call->out[0].data,
        .sums[SUM_FOR_BIAS] = call->out[1].data,
        .dresidual = call->out[2].data,
        .sums[SUM_FOR_WEIGHT] = call->out[3].data,
        .sums[SUM_FOR_NORM_BIAS] = call->out[4].data,
        .dz = call->in[4].data,
        .dropout = {parameters->dropout, call->in[5].data, call->in[6].data},
        .epsilon = parameters->epsilon,
        .is_rms = parameters->is_rms,
    };
    return launch_gradient(context, &a, call, err);
}
