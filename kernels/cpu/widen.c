#include "kernels/cpu/widen.h"

static void widen_tensor(Tensor *tensor, Scratch *scratch)
{
    if (!tensor->data)
        return;
    tensor->shape.type = TYPE_F32;
    tensor->data = scratch_take(scratch, shape_bytes(tensor->shape));
}

Call widen_call(const Call *call, Scratch *scratch)
{
    Call wide = *call;
    widen_tensor(&wide.in[0], scratch);
    widen_tensor(&wide.in[1], scratch);
    if (call->out[0].shape.type == TYPE_BF16) {
        widen_tensor(&wide.out[0], scratch);
        wide.in[2] = (Tensor){0};
    }
    return wide;
}

static void cast(Tensor to, Tensor from, const Isa *isa)
{
    if (from.data)
        isa->kernels[KERNEL_CAST]->run(&(Call){KERNEL_CAST, .in = {from}, .out = {to}}, NULL);
}

void widen_inputs(const Call *wide, const Call *call, const Isa *isa)
{
    cast(wide->in[0], call->in[0], isa);
    cast(wide->in[1], call->in[1], isa);
}

void round_output(const Call *call, const Call *wide, const Isa *isa)
{
    if (call->out[0].shape.type != TYPE_BF16)
        return;
    const ActivationParameters plain = {ACTIVATION_NONE};
    Call sum = {KERNEL_ADD, &plain, .in = {wide->out[0], call->in[2]}, .out = {call->out[0]}};
    if (call->in[2].data)
        isa->kernels[KERNEL_ADD]->run(&sum, NULL);
    else
        cast(call->out[0], wide->out[0], isa);
}
