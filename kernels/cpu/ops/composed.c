#include "kernels/cpu/ops/composed.h"

#define DECLARE(UPPER, lower) CpuKernel CPU_KERNEL(lower);
KERNELS(DECLARE)

/* It has no data while the call is being sized. */
static Tensor scratch_floats(CpuLaunch *launch, Shape shape)
{
    shape.type = TYPE_F32;
    return (Tensor){scratch_take(&launch->shared, shape_bytes(shape)), shape};
}

static void cast(CpuLaunch *launch, Tensor to, Tensor from)
{
    CPU_KERNEL(cast)(&(Call){KERNEL_CAST, .in = {from}, {to}}, launch);
}

static Tensor copy_as_floats(CpuLaunch *launch, Tensor tensor)
{
    if (!tensor.shape.rank)
        return tensor;
    Tensor copy = scratch_floats(launch, tensor.shape);
    cast(launch, copy, tensor);
    return copy;
}

void CPU_KERNEL(composed_conv_input_gradient)(const Call *call, CpuLaunch *launch)
{
    static const ActivationParameters none = {ACTIVATION_NONE};
    Tensor dy = copy_as_floats(launch, call->in[0]);
    Tensor w = copy_as_floats(launch, call->in[1]);
    Tensor addend = copy_as_floats(launch, call->in[2]);
    Tensor dx = scratch_floats(launch, call->out[0].shape);
    Call conv = {KERNEL_CONV_INPUT_GRADIENT, call->parameters, .in = {dy, w}, .out = {dx}};
    CPU_KERNEL(conv_input_gradient)(&conv, launch);
    CPU_KERNEL(add)(&(Call){KERNEL_ADD, &none, .in = {dx, addend}, .out = {dx}}, launch);
    cast(launch, call->out[0], dx);
}

/* ReLU and ReLU6 have the same derivative at their result as at their argument. */
static void write_mask(Tensor mask, Tensor y, Activation activation)
{
    int64_t bits = shape_columns(y.shape) / shape_columns(mask.shape);
    const float *value = y.data;
    uint8_t *bytes = mask.data;
    for (int64_t i = 0; i < shape_elements(mask.shape); i++) {
        bytes[i] = 0;
        for (int bit = 0; bit < bits; bit++, value++) {
            bool is_flat = *value <= 0 || (activation == ACTIVATION_RELU6 && *value >= 6);
            bytes[i] |= !is_flat << bit;
        }
    }
}

static void apply_mask(Tensor dy, Tensor mask)
{
    int64_t bits = shape_columns(dy.shape) / shape_columns(mask.shape);
    float *value = dy.data;
    const uint8_t *bytes = mask.data;
    for (int64_t i = 0; i < shape_elements(mask.shape); i++)
        for (int bit = 0; bit < bits; bit++, value++)
            *value *= (float)(bytes[i] >> bit & 1);
}

void CPU_KERNEL(composed_batch_norm)(const Call *call, CpuLaunch *launch)
{
    const BatchNormParameters *given = call->parameters;
    const BatchNormParameters unpooled = {.epsilon = given->epsilon, given->activation};
    const Tensor *in = call->in;
    Tensor y = copy_as_floats(launch, in[0]);
    Tensor residual = copy_as_floats(launch, in[4]);
    Call norm = {KERNEL_BATCH_NORM, &unpooled, .in = {y, in[1], in[2], in[3], residual},
                 .out = {y}};
    CPU_KERNEL(batch_norm)(&norm, launch);
    if (given->pool.size[0]) {
        Tensor pooled = scratch_floats(launch, call->out[0].shape);
        Call pool = {KERNEL_MAX_POOL, &given->pool, .in = {y}, .out = {pooled, call->out[1]}};
        CPU_KERNEL(max_pool)(&pool, launch);
        y = pooled;
    } else if (y.data) {
        write_mask(call->out[2], y, given->activation);
    }
    cast(launch, call->out[0], y);
}

void CPU_KERNEL(composed_batch_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    const BatchNormParameters *given = call->parameters;
    BatchNormParameters plain = {given->epsilon, given->activation, .fixed = given->fixed};
    const Tensor *in = call->in;
    Tensor dy = copy_as_floats(launch, in[0]);
    Tensor x = copy_as_floats(launch, in[1]);
    if (given->pool.size[0]) {
        Tensor unpooled = scratch_floats(launch, x.shape);
        Call pool = {KERNEL_MAX_POOL_GRADIENT, &given->pool, .in = {dy, in[6]}, .out = {unpooled}};
        CPU_KERNEL(max_pool_gradient)(&pool, launch);
        dy = unpooled;
    } else {
        if (dy.data)
            apply_mask(dy, in[7]);
        cast(launch, call->out[3], dy);
        plain.activation = ACTIVATION_NONE;
    }
    Call norm = {KERNEL_BATCH_NORM_GRADIENT, &plain, .in = {dy, x, in[2], in[3], in[4]},
                 .out = {x, call->out[1], call->out[2]}};
    CPU_KERNEL(batch_norm_gradient)(&norm, launch);
    cast(launch, call->out[0], x);
}
