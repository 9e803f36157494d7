/* A counter-based RNG: each draw is a pure function of the seed and of where it is used, so no
 * generator has a state to share, save or advance. */
#pragma once

#include "base/common.h"

/* Philox needs no intrinsics, whose header would take most of the time to compile a file. */
#define R123_USE_SSE 0
#include <Random123/philox.h>

/* The numbers are part of every result: add to the end only. */
typedef enum Purpose {
    PURPOSE_WEIGHTS,
    PURPOSE_SHUFFLE,
    PURPOSE_AUGMENT,
    PURPOSE_DROPOUT,
    PURPOSE_SPLIT,
    PURPOSE_SYNTHETIC,
    PURPOSE_MASK,
    PURPOSE_SAMPLING,
} Purpose;

typedef struct RandomWords {
    uint32_t word[4];
} RandomWords;

/* One user of a purpose, such as the third dropout layer. `index` is below 2^24. */
PORTABLE uint32_t random_stream(Purpose purpose, uint32_t index)
{
    return (uint32_t)purpose << 24 | index;
}

/* Philox 4x32-10 with the key {seed low, seed high} and the counter {block, place, time, stream}.
 * `time` is an epoch or a step, `place` a sample, and `block` counts 128 bits within it. */
#ifdef __CUDACC__
static inline __device__
#else
static inline
#endif
    RandomWords
    random_words(uint64_t seed, uint32_t stream, uint32_t time, uint32_t place, uint32_t block)
{
    philox4x32_ctr_t counter = {{block, place, time, stream}};
    philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    philox4x32_ctr_t drawn = philox4x32(counter, key);
    RandomWords words = {{drawn.v[0], drawn.v[1], drawn.v[2], drawn.v[3]}};
    return words;
}

/* In (0, 1). */
PORTABLE double random_unit(uint32_t word)
{
    return ((double)word + 0.5) / 4294967296.0;
}

/* In [0, bound). */
PORTABLE uint32_t random_below(uint32_t word, uint32_t bound)
{
    return (uint32_t)((uint64_t)word * bound >> 32);
}
