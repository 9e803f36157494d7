#include "kernels/cuda/loss.h"

#include "kernels/cuda/pass.h"

bool cuda_cross_entropy_kernel(Pass *pass, const Call *call, Error *err)
{
    int64_t rows = shape_rows(call->in[0].shape);
    int64_t classes = shape_columns(call->in[0].shape);
    CrossEntropyArguments a = {
        .metrics = call->out[0].data,
        .dlogits = call->out[1].data,
        .row_metrics = pass_scratch(pass, sizeof(float) * METRIC_COUNT * rows),
        .logits = call->in[0].data,
        .labels = call->in[1].data,
        .parameters = *(const LossParameters *)call->parameters,
        .rows = rows,
        .classes = classes,
        .width = pack_width(classes),
    };
    bool by_warp = classes / a.width <= BLOCK_THREADS / 2;
    const char *name = by_warp ? "cross_entropy_by_warp_kernel" : "cross_entropy_by_block_kernel";
    return pass_launch(pass, name, by_warp ? divide_up(rows, BLOCK_WARPS) : rows, &a, err) &&
           pass_launch(pass, "cross_entropy_total_kernel", METRIC_COUNT, &a, err);
}
