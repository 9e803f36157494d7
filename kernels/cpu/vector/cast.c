#include "kernels/cpu/vector/flow.h"

INLINE void copy_row(Flow to, Flow from, int64_t count)
{
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= count; i += LANES)
        flow_store(to, i, flow_load(from, i, LANES), LANES);
    if (i < count)
        flow_store(to, i, flow_load(from, i, count - i), count - i);
}

void flow_copy_rows(Flow to, int64_t to_stride, Flow from, int64_t from_stride, int64_t rows,
                    int64_t columns)
{
    for (int64_t row = 0; row < rows; row++) {
        void *target = flow_from(to, row * to_stride).data;
        void *source = flow_from(from, row * from_stride).data;
        if (to.bf16 && from.bf16)
            memmove(target, source, columns * sizeof(uint16_t));
        else if (to.bf16)
            copy_row((Flow){target, true}, (Flow){source, false}, columns);
        else if (from.bf16)
            copy_row((Flow){target, false}, (Flow){source, true}, columns);
        else
            copy_row((Flow){target, false}, (Flow){source, false}, columns);
    }
}

static void run_cast(const Call *call, void *scratch)
{
    (void)scratch;
    flow_copy(flow_of(&call->out[0]), flow_of(&call->in[0]), shape_elements(call->in[0].shape));
}

CPU_KERNEL(cast) = {.run = run_cast};
