/* The algorithms for convolutions. methods.c says when each is chosen. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/gemm/matrix.h"

/* For conv or its input gradient, and for its weight gradient: one group and no dilation; 3x3 or
 * 5x5 with no stride and padding less than the window, or 3x3 with a stride of 2 and a padding
 * of 1. */
CpuKernel CPU_KERNEL(winograd), CPU_KERNEL(winograd_weight_gradient);

/* For any conv or its input gradient, and for its weight gradient. */
CpuKernel CPU_KERNEL(patches), CPU_KERNEL(patches_weight_gradient);

/* For conv or its input gradient, and for its weight gradient: groups of 4 or of 8 channels, both
 * in and out, and a multiple of 16 in all. */
CpuKernel CPU_KERNEL(narrow_groups), CPU_KERNEL(narrow_groups_weight_gradient);

/* For conv and both gradients, with as many groups and output channels as input channels. */
CpuKernel CPU_KERNEL(depthwise);
