/* Which method a convolution or product takes, from its shapes alone. */
#include "kernels/cpu/vector/vector.h"

static const CpuKernel *choose_onednn(const Call *call)
{
    (void)call;
    return NULL;
}

CPU_KERNEL(conv) = {.choose = choose_onednn};
CPU_KERNEL(conv_input_gradient) = {.choose = choose_onednn};
CPU_KERNEL(conv_filter_gradient) = {.choose = choose_onednn};
CPU_KERNEL(matmul) = {.choose = choose_onednn};
