#include "kernels/cpu/simd/target.h"

#define DECLARE(UPPER, lower) extern CPU_KERNEL(lower);
KERNELS(DECLARE)

#define ADDRESS(UPPER, lower) &PER_ISA(cpu_##lower##_kernel),
const CpuKernel *const PER_ISA(cpu_kernels)[KERNEL_COUNT] = {KERNELS(ADDRESS)};
