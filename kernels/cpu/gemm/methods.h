/* Our own methods for convolutions and products. methods.c says when each is taken. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/gemm/matrix.h"

/* Of conv or its input gradient, and of its weight gradient: 3x3 or 5x5, stride 1, one group, and
 * padding less than the window. */
extern CPU_KERNEL(winograd);
extern CPU_KERNEL(winograd_weight_gradient);

/* Of conv or its input gradient, and of its weight gradient, with one group. */
extern CPU_KERNEL(patches);
extern CPU_KERNEL(patches_weight_gradient);

/* Of conv and both gradients, with as many groups and filters as channels. */
extern CPU_KERNEL(depthwise);

/* Of matmul, with b transposed. */
extern CPU_KERNEL(skinny);

/* Of matmul. */
extern CPU_KERNEL(packed);
