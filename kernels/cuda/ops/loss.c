#include "kernels/cuda/ops/loss.h"

#include "kernels/cuda/runtime/launch_context.h"

/* Fills in `loss`, which is the first member of the kernel's arguments. */
static bool launch_loss(LaunchContext *context, const char *name, LossArguments *loss,
                        const Call *call, Error *err)
{
    RowMapping mapping = row_mapping_choose(call->in[0].shape);
    *loss = (LossArguments){
        .metrics = call->out[0].data,
        .dlogits = call->out[1].data,
        .row_metrics = launch_scratch(context, sizeof(float) * METRIC_COUNT * mapping.rows),
        .logits = call->in[0].data,
        .labels = call->in[1].data,
        .loss_scale_exponent = call->in[LOSS_SCALE_INPUT].data,
        .parameters = *(const LossParameters *)call->parameters,
        .mapping = mapping,
    };
    return launch_kernel(context, name, row_mapping_blocks(mapping), loss, err) &&
           launch_kernel(context, "loss_total_kernel", METRIC_COUNT, loss, err);
}

bool cuda_cross_entropy_kernel(LaunchContext *context, const Call *call, Error *err)
{
    CrossEntropyArguments a = {
        .class_weights = call->in[2].data,
        .labels_b = call->in[3].data,
        .lambdas = call->in[4].data,
    };
    return launch_loss(context, "cross_entropy_kernel", &a.loss, call, err);
}

bool cuda_squared_error_kernel(LaunchContext *context, const Call *call, Error *err)
{
    SquaredErrorArguments a = {.values = call->in[2].data};
    return launch_loss(context, "squared_error_kernel", &a.loss, call, err);
}

bool cuda_binary_cross_entropy_kernel(LaunchContext *context, const Call *call, Error *err)
{
    BinaryCrossEntropyArguments a = {.values = call->in[2].data,
                                     .positive_weights = call->in[3].data};
    return launch_loss(context, "binary_cross_entropy_kernel", &a.loss, call, err);
}

bool cuda_class_scores_kernel(LaunchContext *context, const Call *call, Error *err)
{
    RowMapping mapping = row_mapping_choose(call->in[0].shape);
    ClassScoresArguments a = {
        .scores = call->out[0].data,
        .ranks = launch_scratch(context, sizeof(uint32_t) * mapping.rows),
        .logits = call->in[0].data,
        .labels = call->in[1].data,
        .mapping = mapping,
    };
    return launch_kernel(context, "class_ranks_kernel", row_mapping_blocks(mapping), &a, err) &&
           launch_kernel(context, "class_scores_kernel", blocks_for_warps(mapping.columns + 1), &a,
                         err);
}
