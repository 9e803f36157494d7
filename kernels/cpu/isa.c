#include "kernels/cpu/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern CpuKernel *const cpu_kernels_sse2[];
extern CpuKernel *const cpu_kernels_portable[];
extern CpuKernel *const cpu_kernels_avx2[];
extern CpuKernel *const cpu_kernels_avx512[];
extern CpuKernel *const cpu_kernels_avx512_bf16[];

#ifdef WIDE_VARIANTS
#define IF_WIDE(kernels) kernels
#else
#define IF_WIDE(kernels) NULL
#endif

#ifdef __x86_64__
#include <cpuid.h>

static const Isa isas[] = {
    {ISA_SSE2, "sse2", "x86-64 SSE2", cpu_kernels_sse2},
    {ISA_PORTABLE, "portable", "x86-64 portable", cpu_kernels_portable},
    {ISA_AVX2, "avx2", "x86-64 AVX2", IF_WIDE(cpu_kernels_avx2)},
    {ISA_AVX512, "avx512", "x86-64 AVX-512", IF_WIDE(cpu_kernels_avx512)},
    {ISA_AVX512_BF16, "avx512_bf16", "x86-64 AVX-512 BF16", IF_WIDE(cpu_kernels_avx512_bf16)},
};

/* These are the features that CMakeLists.txt compiles each variant with. */
static IsaLevel widest_level(void)
{
    if (!__builtin_cpu_supports("fma"))
        return ISA_SSE2;
    if (!__builtin_cpu_supports("avx2") || !isas[ISA_AVX2].kernels)
        return ISA_PORTABLE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (!wide)
        return ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? ISA_AVX512_BF16 : ISA_AVX512;
}

/* The processor keeps its name, padded with spaces, in three leaves of CPUID. */
void isa_describe(char *text, size_t size, const Isa *isa)
{
    unsigned words[4][4] = {0};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &words[i][0], &words[i][1], &words[i][2], &words[i][3]);
    const char *name = (const char *)words;
    name += strspn(name, " ");
    int length = (int)strlen(name);
    while (length > 0 && name[length - 1] == ' ')
        length--;
    snprintf(text, size, "%s, %.*s", isa->title, length, name);
}
#else
static const Isa isas[] = {
    {ISA_SSE2, "sse2", NULL, NULL},
    {ISA_PORTABLE, "portable", PROCESSOR_NAME " portable", cpu_kernels_portable},
    {ISA_AVX2, "avx2", NULL, NULL},
    {ISA_AVX512, "avx512", NULL, NULL},
    {ISA_AVX512_BF16, "avx512_bf16", NULL, NULL},
};

static IsaLevel widest_level(void)
{
    return ISA_PORTABLE;
}

void isa_describe(char *text, size_t size, const Isa *isa)
{
    snprintf(text, size, "%s", isa->title);
}
#endif

bool isa_choose(const Isa **isa, Error *err)
{
    const Isa *widest = &isas[widest_level()];
    const char *setting = getenv("LOCKSTEP_CPU_ISA");
    if (!setting || !*setting)
        setting = widest->setting;
    for (int i = 0; i < COUNT_OF(isas); i++) {
        if (strcmp(setting, isas[i].setting) != 0)
            continue;
        *isa = i == ISA_PORTABLE ? isa_portable() : &isas[i];
        if ((*isa)->level > widest->level || !(*isa)->kernels)
            return refuse(err, "LOCKSTEP_CPU_ISA: this processor lacks %s; use %s, or unset it",
                          setting, widest->setting);
        return true;
    }
    return refuse(err,
                  "LOCKSTEP_CPU_ISA: '%s' is not an instruction set; use portable, sse2, avx2, "
                  "avx512 or avx512_bf16",
                  setting);
}

/* SSE2 is the same code without FMA. */
const Isa *isa_portable(void)
{
    return &isas[smaller(ISA_PORTABLE, widest_level())];
}
