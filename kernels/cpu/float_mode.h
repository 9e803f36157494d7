/* The floating-point mode of kernels: round to nearest, and take denormals as zero. An x86 core can
 * take a hundred times longer over a denormal, and the momentum of a dead unit decays to one. Other
 * processors flush them too, to give the same bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)

#include <pmmintrin.h>

#define FLUSHES_DENORMALS true
#define FLOAT_MODE_OF_KERNELS \
    (_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON)

/* Returns the mode before. */
static inline uint64_t float_mode_set(uint64_t mode)
{
    uint64_t before = _mm_getcsr();
    _mm_setcsr((unsigned)mode);
    return before;
}

#elif defined(__aarch64__)

#define FLUSHES_DENORMALS true
#define FLOAT_MODE_OF_KERNELS (1 << 24) /* FPCR.FZ */

static inline uint64_t float_mode_set(uint64_t mode)
{
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
}

#else

#define FLUSHES_DENORMALS false
#define FLOAT_MODE_OF_KERNELS 0

static inline uint64_t float_mode_set(uint64_t mode)
{
    return mode;
}

#endif
