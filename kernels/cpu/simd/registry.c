#include "kernels/cpu/simd/target.h"

#define DECLARE(UPPER, lower) CpuKernel CPU_KERNEL(lower);
KERNELS(DECLARE)

#define ADDRESS(UPPER, lower) CPU_KERNEL(lower),
CpuKernel *const PER_ISA(cpu_kernels)[KERNEL_COUNT] = {KERNELS(ADDRESS)};
