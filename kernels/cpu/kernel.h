/* What a CPU kernel is, and the instruction sets that the kernels are compiled for. */
#pragma once

#include "kernels/backend.h"

typedef struct CpuKernel {
    void (*run)(const Call *call, void *scratch);
    /* Optional. Scratch is aligned as a tensor is, and holds whatever the last call left. */
    int64_t (*scratch_bytes)(const Call *call);
    /* In place of both, where the shapes decide the method. NULL leaves the call to oneDNN. */
    const struct CpuKernel *(*choose)(const Call *call);
    /* The back end widens a bf16 call for it: see widen.h. */
    bool f32_only;
} CpuKernel;

typedef enum IsaLevel { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16 } IsaLevel;

typedef struct Isa {
    IsaLevel level;
    const char *setting; /* its name in LOCKSTEP_CPU_ISA */
    const char *title;
    const CpuKernel *const *kernels; /* by KernelId */
} Isa;

/* The widest that this processor has, or the one that LOCKSTEP_CPU_ISA names. */
bool isa_choose(const Isa **isa, Error *err);
const Isa *isa_portable(void);

/* "x86-64 AVX2, AMD EPYC 7763 64-Core Processor" */
void isa_describe(char *text, size_t size, const Isa *isa);
