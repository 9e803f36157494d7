#include "kernels/cuda/ops/general.h"

#include "kernels/cuda/runtime/launch_context.h"

static AnyTensor any_tensor(Tensor tensor)
{
    return (AnyTensor){tensor.data, tensor.shape.type};
}

static bool launch_any_type(const LaunchContext *context, const char *name, int64_t width,
                            int64_t blocks, void *arguments, Error *err)
{
    ShortText variant = short_text("%s_%s", name, width > 1 ? "vector" : "scalar");
    return launch_kernel(context, variant.text, blocks, arguments, err);
}

static int64_t width_for(int64_t elements)
{
    return elements % ANY_TYPE_WIDTH ? 1 : ANY_TYPE_WIDTH;
}

bool cuda_multiply_kernel(LaunchContext *context, const Call *call, Error *err)
{
    BroadcastArguments a = {
        .y = any_tensor(call->out[0]),
        .operands = {any_tensor(call->in[0]), any_tensor(call->in[1])},
        .addend = any_tensor(call->in[2]),
        .broadcast = broadcast_of(call->out[0].shape, call->in[0].shape, call->in[1].shape),
        .count = shape_elements(call->out[0].shape),
        .multiplies = call->kernel == KERNEL_MULTIPLY,
    };
    int64_t width = width_for(a.broadcast.dims[MAX_RANK - 1]);
    return launch_any_type(context, "broadcast", width, blocks_for(a.count / width), &a, err);
}

CUDA_KERNEL_ALIAS(broadcast_add, cuda_multiply_kernel);

bool sum_axis_queue(LaunchContext *context, const Call *call, float divisor, Error *err)
{
    const SumAxisParameters *sizes = call->parameters;
    /* A 16-bit type has the vectors of ANY_TYPE_WIDTH. */
    Tiling tiling = tiling_choose(context->gpu->processors, sizes->groups,
                                  SHAPE(TYPE_BF16, sizes->groups, sizes->rows, sizes->columns));
    SumAxisArguments a = {
        .y = any_tensor(call->out[0]),
        .x = any_tensor(call->in[0]),
        .factor = any_tensor(call->in[1]),
        .partials = launch_scratch(context, tiling_partial_bytes(tiling, tiling.slices > 1)),
        .tiling = tiling,
        .divisor = divisor,
    };
    int64_t blocks = (int64_t)tiling.groups * tiling.slices * tiling.column_tiles;
    if (!launch_any_type(context, "sum_axis", tiling.format.width, blocks, &a, err))
        return false;
    return tiling.slices == 1 ||
           launch_kernel(context, "sum_axis_total_kernel",
                         blocks_for_warps(shape_elements(call->out[0].shape)), &a, err);
}

bool cuda_sum_axis_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return sum_axis_queue(context, call, 1, err);
}

bool cuda_splice_kernel(LaunchContext *context, const Call *call, Error *err)
{
    SpliceArguments a = {
        .y = any_tensor(call->out[0]),
        .addend = any_tensor(call->in[SPLICE_ADDEND]),
        .splice = *(const SpliceParameters *)call->parameters,
        .count = shape_elements(call->out[0].shape),
    };
    int64_t width = width_for(a.splice.columns);
    for (int i = 0; i < a.splice.part_count; i++) {
        const SplicePart *part = &a.splice.parts[i];
        a.inputs[i] = any_tensor(call->in[i]);
        a.rows[i] = shape_elements(call->in[i].shape) / part->columns;
        width = smaller(width, width_for(part->columns | part->from | part->to | part->count));
    }
    return launch_any_type(context, "splice", width, blocks_for(a.count / width), &a, err);
}
