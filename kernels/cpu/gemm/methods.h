/* Our own algorithms for convolutions and matmuls. methods.c says when each is chosen. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/gemm/matrix.h"

/* For conv or its input gradient, and for its weight gradient: 3x3 or 5x5, stride 1, one group, and
 * padding less than the window. */
extern CPU_KERNEL(winograd);
extern CPU_KERNEL(winograd_weight_gradient);

/* For conv or its input gradient, and for its weight gradient, with one group. */
extern CPU_KERNEL(patches);
extern CPU_KERNEL(patches_weight_gradient);

/* For conv and both gradients, with as many groups and output channels as input channels. */
extern CPU_KERNEL(depthwise);

/* For matmul, with b transposed. */
extern CPU_KERNEL(skinny);

/* For matmul. */
extern CPU_KERNEL(packed);
