/* What a CPU kernel is, and the instruction sets that the kernels are compiled for. */
#pragma once

#include "kernels/cpu/launch.h"

typedef void CpuKernel(const Call *call, CpuLaunch *launch);

typedef enum IsaLevel { ISA_SSE2, ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16 } IsaLevel;

typedef struct Isa {
    IsaLevel level;
    const char *setting; /* its name in LOCKSTEP_CPU_ISA */
    const char *title;
    CpuKernel *const *kernels; /* by KernelId; NULL if this build lacks them */
} Isa;

/* The widest that this processor has, or the one that LOCKSTEP_CPU_ISA names. */
bool isa_choose(const Isa **isa, Error *err);
const Isa *isa_portable(void);

/* Runs the call's kernel. A call with f16 tensors is emulated around the f32 kernel (fp16.c). */
void isa_run(const Isa *isa, const Call *call, CpuLaunch *launch);

/* "x86-64 AVX2, AMD EPYC 7763 64-Core Processor" */
void isa_describe(char *text, size_t size, const Isa *isa);
