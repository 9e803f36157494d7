/* The forms of kernels.h that are there to save a GPU's traffic. A CPU's graphs have none of them,
 * but the self-test needs a reference, so they are composed of the plain kernels on fp32 copies. */
#pragma once

#include "kernels/cpu/simd/target.h"

/* With an addend. */
CpuKernel CPU_KERNEL(composed_conv_input_gradient);

/* With a mask, or a pool that does not tile. */
CpuKernel CPU_KERNEL(composed_batch_norm);
CpuKernel CPU_KERNEL(composed_batch_norm_gradient);
