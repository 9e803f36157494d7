/* The generator of base/random.h, across the lanes. */
#pragma once

#include "base/random.h"
#include "kernels/cpu/simd/vector.h"

/* A draw of dropout takes half a word. */
enum { DRAWS_PER_BLOCK = 8, PHILOX_ROUNDS = 10 };

/* A block of random_words() in each lane, from a counter of block, token index, step and stream.
 * Only the low halves count, so that a multiplication needs no unpacking. */
typedef struct PhiloxBlocks {
    Longs word[4];
} PhiloxBlocks;

INLINE Longs longs_of(uint32_t value)
{
    return value + (Longs){0};
}

INLINE PhiloxBlocks philox_round(PhiloxBlocks blocks, Longs low_key, Longs high_key)
{
    Longs first = longs_multiply(blocks.word[0], PHILOX_M4x32_0);
    Longs second = longs_multiply(blocks.word[2], PHILOX_M4x32_1);
    return (PhiloxBlocks){{second >> 32 ^ (blocks.word[1] ^ low_key), second,
                           first >> 32 ^ (blocks.word[3] ^ high_key), first}};
}

/* Two sets of blocks are interleaved, to hide the latency of the multiplications. */
INLINE void philox_run(PhiloxBlocks sets[2], uint64_t seed)
{
    UNROLL
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        Longs low_key = longs_of((uint32_t)seed) + longs_of(round * PHILOX_W32_0);
        Longs high_key = longs_of((uint32_t)(seed >> 32)) + longs_of(round * PHILOX_W32_1);
        sets[0] = philox_round(sets[0], low_key, high_key);
        sets[1] = philox_round(sets[1], low_key, high_key);
    }
}
