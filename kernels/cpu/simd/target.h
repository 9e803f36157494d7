/* The instruction set that the subfolders of kernels/cpu are being compiled for. A file that needs
 * no vectors includes only this, since the intrinsics' header takes longer to compile than most
 * kernels. */
#pragma once

#include "kernels/cpu/kernel.h"

#include <string.h>

#if defined(ISA_IS_avx512_bf16)
#define PER_ISA(name) name##_avx512_bf16
#define LANES INT64_C(16)
#elif defined(ISA_IS_avx512)
#define PER_ISA(name) name##_avx512
#define LANES INT64_C(16)
#elif defined(ISA_IS_avx2)
#define PER_ISA(name) name##_avx2
#define LANES INT64_C(8)
#elif defined(ISA_IS_sse2)
#define PER_ISA(name) name##_sse2
#define LANES INT64_C(4)
#else
#define PER_ISA(name) name##_portable
#define LANES INT64_C(4)
#endif

/* Whether there are instructions that multiply pairs of bf16, and that round to it. */
#ifdef ISA_IS_avx512_bf16
#define NATIVE_BF16 true
#else
#define NATIVE_BF16 false
#endif

/* In a line of the cache, and in the widest vector. Where a cut decides the order of a sum, it
 * rounds to this and never to LANES. */
#define LINE_FLOATS INT64_C(16)

/* The name of a CpuKernel. */
#define CPU_KERNEL(name) PER_ISA(cpu_##name)

/* INLINE also serves a function that is written once and specialised by constant arguments. With a
 * sanitizer's checks, all those copies would take minutes to compile. */
#ifdef SANITIZED
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif
