#include "kernels/cpu/vector/target.h"

CPU_KERNEL(attention) = {0};
CPU_KERNEL(attention_gradient) = {0};
