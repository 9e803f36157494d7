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
    widen_tensor(&wide.out[0], scratch);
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

void narrow_output(const Call *call, const Call *wide, const Isa *isa)
{
    cast(call->out[0], wide->out[0], isa);
}
