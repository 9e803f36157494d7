#include "kernels/cuda/ops/layer_norm.h"

#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/sequence.h"

enum {
    CREW_BLOCKS = 256, /* all run at once on the largest GPUs */
    FEWEST_CREW_THREADS = 8,
    FEWEST_CREW_ROWS = 4, /* to pay for storing its sums */
};

static bool launch_norm(LaunchContext *context, LayerNormArguments *a, Shape shape, Error *err)
{
    a->teams = teams_choose(shape);
    return launch_packed(context, "layer_norm", a->teams.packing, teams_blocks(a->teams), a, err);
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
    };
    return launch_norm(context, &a, call->in[0].shape, err);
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
    };
    return launch_norm(context, &a, call->in[0].shape, err);
}

static Crews crews_choose(Teams teams)
{
    int64_t packs = teams.columns / teams.packing.width;
    Crews crews = {.threads = FEWEST_CREW_THREADS, .strips = divide_up(packs, BLOCK_THREADS)};
    while (crews.threads < divide_up(packs, crews.strips))
        crews.threads += smaller(crews.threads, WARP_THREADS);
    crews.in_block = BLOCK_THREADS / crews.threads;
    int64_t blocks = divide_up(teams.rows, (int64_t)crews.in_block * FEWEST_CREW_ROWS);
    crews.count = smaller(blocks, divide_up(CREW_BLOCKS, crews.strips)) * crews.in_block;
    return crews;
}

/* Fills in what both gradients have. */
static bool launch_gradient(LaunchContext *context, LayerNormGradientArguments *a, const Call *call,
                            Error *err)
{
    Teams teams = a->teams = teams_choose(call->in[0].shape);
    Crews crews = a->crews = crews_choose(teams);
    int64_t sums = a->sums[SUM_FOR_BIAS] ? LAYER_NORM_SUMS : SUM_FOR_BIAS;
    a->dy = call->in[0].data;
    a->z = call->in[1].data;
    a->moments = call->in[2].data;
    a->weight = call->in[3].data;
    a->partials = launch_scratch(context, sizeof(float) * sums * crews.count * teams.columns);
    if (crews.strips > 1) {
        a->trends = launch_scratch(context, sizeof(float) * 2 * teams.rows);
        if (!launch_packed(context, "layer_norm_trends", teams.packing, teams_blocks(teams), a,
                           err))
            return false;
    }
    int64_t blocks = (int64_t)crews.count / crews.in_block * crews.strips;
    return launch_packed(context, "layer_norm_gradient", teams.packing, blocks, a, err) &&
           launch_kernel(context, "layer_norm_total_kernel",
                         sums * divide_up(teams.columns, TOTAL_COLUMNS), a, err);
}

bool cuda_layer_norm_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const LayerNormParameters *parameters = call->parameters;
    LayerNormGradientArguments a = {
        .dresidual = call->out[0].data,
        .sums[SUM_FOR_WEIGHT] = call->out[1].data,
        .sums[SUM_FOR_NORM_BIAS] = call->out[2].data,
        .epsilon = parameters->epsilon,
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
    };
    return launch_gradient(context, &a, call, err);
}
