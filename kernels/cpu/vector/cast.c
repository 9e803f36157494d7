#include "kernels/cpu/vector/flow.h"

INLINE void convert(Flow to, Flow from, int64_t count)
{
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        flow_store(to, i, flow_load(from, i, LANES), LANES);
    if (i < count)
        flow_store(to, i, flow_load(from, i, count - i), count - i);
}

void flow_copy(Flow to, Flow from, int64_t count)
{
    if (to.bf16 == from.bf16)
        memmove(to.data, from.data, count * type_bytes(to.bf16 ? TYPE_BF16 : TYPE_F32));
    else if (to.bf16)
        convert((Flow){to.data, true}, (Flow){from.data, false}, count);
    else
        convert((Flow){to.data, false}, (Flow){from.data, true}, count);
}

static void run_cast(const Call *call, void *scratch)
{
    (void)scratch;
    flow_copy(flow_of(&call->out[0]), flow_of(&call->in[0]), shape_elements(call->in[0].shape));
}

CPU_KERNEL(cast) = {.run = run_cast};
