#include "kernels/cuda/elementwise.h"

#include "kernels/cuda/pass.h"

bool cuda_normalize_kernel(Pass *pass, const Call *call, Error *err)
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
        .width = pack_width(shape_elements(x)),
    };
    return pass_launch(pass, "normalize_kernel", blocks_for(a.count / a.width), &a, err);
}

static bool activate_sum(Pass *pass, const Call *call, const float *other, int64_t period,
                         Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    ActivationArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .other = other,
        .activation = parameters->activation,
        .count = shape_elements(call->in[0].shape),
        .period = period,
        .width = pack_width(period),
    };
    return pass_launch(pass, "activation_kernel", blocks_for(a.count / a.width), &a, err);
}

bool cuda_activation_kernel(Pass *pass, const Call *call, Error *err)
{
    return activate_sum(pass, call, NULL, shape_elements(call->in[0].shape), err);
}

bool cuda_add_kernel(Pass *pass, const Call *call, Error *err)
{
    return activate_sum(pass, call, call->in[1].data, shape_elements(call->in[0].shape), err);
}

bool cuda_bias_kernel(Pass *pass, const Call *call, Error *err)
{
    return activate_sum(pass, call, call->in[1].data, shape_columns(call->in[0].shape), err);
}

bool cuda_activation_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    const ActivationParameters *parameters = call->parameters;
    int64_t count = shape_elements(call->in[0].shape);
    ActivationGradientArguments a = {
        .dx = call->out[0].data,
        .dy = call->in[0].data,
        .y = call->in[1].data,
        .activation = parameters->activation,
        .count = count,
        .width = pack_width(count),
    };
    return pass_launch(pass, "activation_gradient_kernel", blocks_for(count / a.width), &a, err);
}

bool cuda_dropout_kernel(Pass *pass, const Call *call, Error *err)
{
    int64_t samples = call->in[0].shape.dims[0];
    int64_t elements = shape_elements(call->in[0].shape) / samples;
    DropoutArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .place = call->in[1].data,
        .parameters = *(const DropoutParameters *)call->parameters,
        .samples = samples,
        .sample_elements = elements,
        .sample_draws = divide_up(elements, DRAW_ELEMENTS),
        .width = pack_width(elements),
    };
    return pass_launch(pass, "dropout_kernel", blocks_for(samples * a.sample_draws), &a, err);
}

bool cuda_transpose_kernel(Pass *pass, const Call *call, Error *err)
{
    const TransposeParameters *parameters = call->parameters;
    TransposeArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .rows = parameters->rows,
        .columns = parameters->columns,
        .row_tiles = divide_up(parameters->rows, TRANSPOSE_TILE),
        .column_tiles = divide_up(parameters->columns, TRANSPOSE_TILE),
    };
    int64_t tiles = call->in[0].shape.dims[0] * a.row_tiles * a.column_tiles;
    return pass_launch(pass, "transpose_kernel", tiles, &a, err);
}
