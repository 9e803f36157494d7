#include "kernels/cpu/vector/target.h"

CPU_KERNEL(residual_norm) = {0};
CPU_KERNEL(residual_norm_gradient) = {0};
