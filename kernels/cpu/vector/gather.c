#include "kernels/cpu/vector/target.h"

CPU_KERNEL(gather) = {0};
CPU_KERNEL(scatter) = {0};
