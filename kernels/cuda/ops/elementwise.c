#include "kernels/cuda/ops/elementwise.h"

#include "kernels/cuda/runtime/launch_context.h"

bool cuda_normalize_kernel(LaunchContext *context, const Call *call, Error *err)
{
    Shape x = call->in[0].shape;
    NormalizeArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .scale = call->in[1].data,
        .shift = call->in[2].data,
        .type = x.type,
        .count = shape_elements(x),
        .columns = shape_columns(x),
    };
    VectorFormat format = vector_format(call->out[0].shape.type, a.count);
    return launch_elementwise(context, "normalize", format, a.count, &a, err);
}

CUDA_KERNEL_ALIAS(cast, cuda_normalize_kernel);

static bool activate_sum(LaunchContext *context, const Call *call, Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    Shape x = call->in[0].shape;
    ActivationArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .other = call->kernel == KERNEL_ADD ? call->in[1].data : NULL,
        .bias = call->kernel == KERNEL_BIAS ? call->in[1].data : NULL,
        .activation = parameters->activation,
        .count = shape_elements(x),
        .columns = shape_columns(x),
    };
    VectorFormat format = vector_format(x.type, a.bias ? a.columns : a.count);
    int64_t blocks = blocks_for(divide_up(a.count / format.width, ACTIVATED_VECTORS));
    return launch_variant(context, "activated_sum", format, blocks, &a, err);
}

CUDA_KERNEL_ALIAS(activation, activate_sum);
CUDA_KERNEL_ALIAS(add, activate_sum);
CUDA_KERNEL_ALIAS(bias, activate_sum);

bool cuda_activation_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    int64_t count = shape_elements(call->in[0].shape);
    ActivationGradientArguments a = {
        .dx = call->out[0].data,
        .dy = call->in[0].data,
        .x = call->in[1].data,
        .activation = parameters->activation,
        .count = count,
    };
    VectorFormat format = vector_format(call->in[0].shape.type, count);
    return launch_elementwise(context, "activation_gradient", format, count, &a, err);
}

bool cuda_swiglu_kernel(LaunchContext *context, const Call *call, Error *err)
{
    SwigluArguments a = {
        .y = call->out[0].data,
        .gate = call->in[0].data,
        .up = call->in[1].data,
        .count = shape_elements(call->in[0].shape),
    };
    VectorFormat format = vector_format(call->in[0].shape.type, a.count);
    return launch_elementwise(context, "swiglu", format, a.count, &a, err);
}

bool cuda_swiglu_gradient_kernel(LaunchContext *context, const Call *call, Error *err)
{
    SwigluArguments a = {
        .dgate = call->out[0].data,
        .dup = call->out[1].data,
        .dy = call->in[0].data,
        .gate = call->in[1].data,
        .up = call->in[2].data,
        .count = shape_elements(call->in[0].shape),
    };
    VectorFormat format = vector_format(call->in[0].shape.type, a.count);
    return launch_elementwise(context, "swiglu_gradient", format, a.count, &a, err);
}

bool cuda_dropout_kernel(LaunchContext *context, const Call *call, Error *err)
{
    int64_t samples = call->out[0].shape.dims[0];
    int64_t elements = shape_elements(call->out[0].shape) / samples;
    DropoutArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .place = call->in[1].data,
        .token_indices = call->in[2].data,
        .parameters = *(const DropoutParameters *)call->parameters,
        .samples = samples,
        .sample_elements = elements,
        .sample_draws = divide_up(elements, DRAW_ELEMENTS),
    };
    VectorFormat format = vector_format(call->out[0].shape.type, elements);
    return launch_variant(context, "dropout", format, blocks_for(samples * a.sample_draws), &a,
                          err);
}

bool cuda_transpose_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const TransposeParameters *parameters = call->parameters;
    TransposeArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .type = call->in[0].shape.type,
        .rows = parameters->rows,
        .columns = parameters->columns,
        .row_tiles = divide_up(parameters->rows, TRANSPOSE_TILE),
        .column_tiles = divide_up(parameters->columns, TRANSPOSE_TILE),
    };
    int64_t tiles = call->in[0].shape.dims[0] * a.row_tiles * a.column_tiles;
    return launch_kernel(context, "transpose_kernel", tiles, &a, err);
}
