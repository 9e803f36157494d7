#include "kernels/cpu/vector/dropout.h"

#include "base/random.h"
#include "kernels/cpu/vector/flow.h"

enum { DRAWS_PER_BLOCK = 8, PHILOX_ROUNDS = 10, FACTORS = 256 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's low half must come first");
_Static_assert(FACTORS % DROPOUT_RUN == 0, "runs are drawn whole");

/* A block of random_words() in each lane. Only the low halves count, so that a product needs no
 * unpacking. */
typedef struct Blocks {
    Longs word[4];
} Blocks;

INLINE Longs longs_of(uint32_t value)
{
    return value + (Longs){0};
}

/* Numbered so that zipping puts them in order. */
INLINE Longs block_numbers(void)
{
    Longs numbers = {0};
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        numbers[i] = i / 2 + i % 2 * (LANES / 4);
    return numbers;
}

INLINE Blocks philox_round(Blocks blocks, Longs low_key, Longs high_key)
{
    Longs first = longs_multiply(blocks.word[0], PHILOX_M4x32_0);
    Longs second = longs_multiply(blocks.word[2], PHILOX_M4x32_1);
    return (Blocks){{second >> 32 ^ (blocks.word[1] ^ low_key), second,
                     first >> 32 ^ (blocks.word[3] ^ high_key), first}};
}

/* Two sets of blocks, so that one works while the other waits for its products. */
INLINE void draw_run(Longs drawn[4], Blocks counter, uint64_t seed)
{
    Blocks sets[2] = {counter, counter};
    sets[1].word[0] += LANES / 2;
    UNROLL
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        Longs low_key = longs_of((uint32_t)seed) + longs_of(round * PHILOX_W32_0);
        Longs high_key = longs_of((uint32_t)(seed >> 32)) + longs_of(round * PHILOX_W32_1);
        sets[0] = philox_round(sets[0], low_key, high_key);
        sets[1] = philox_round(sets[1], low_key, high_key);
    }
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        const Longs *word = sets[i].word;
        longs_zip(drawn + 2 * i, (word[0] & UINT32_MAX) | word[1] << 32,
                  (word[2] & UINT32_MAX) | word[3] << 32);
    }
}

void dropout_factors(float *factors, const DropoutParameters *parameters, const ShardPlace *place,
                     uint32_t seat, int64_t first, int64_t count)
{
    uint64_t seed = parameters->seed;
    Integers threshold = integers_of((int32_t)parameters->threshold);
    Vector scale = vector_of(parameters->scale);
    Blocks counter = {{block_numbers() + (uint64_t)first / DRAWS_PER_BLOCK, longs_of(seat),
                       longs_of(place->step), longs_of(parameters->stream)}};
    for (int64_t e = 0; e < count; e += DROPOUT_RUN) {
        union {
            Longs longs[4];
            Shorts shorts[DROPOUT_RUN / LANES];
        } drawn;
        draw_run(drawn.longs, counter, seed);
        counter.word[0] += DROPOUT_RUN / DRAWS_PER_BLOCK;
        UNROLL
        for (int64_t i = 0; i < DROPOUT_RUN / LANES; i++) {
            Integers dropped = threshold > integers_of_shorts(drawn.shorts[i]);
            vector_store(factors + e + i * LANES, vector_where(~dropped, scale), LANES);
        }
    }
}

static void drop(Flow y, Flow x, const float *factors, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        flow_store(y, i, flow_load(x, i, count - i) * vector_load(factors + i, LANES), count - i);
}

static void run_dropout(const Call *call, void *scratch)
{
    (void)scratch;
    Flow x = flow_of(&call->in[0]);
    const ShardPlace *place = call->in[1].data;
    const uint32_t *seats = call->in[2].data;
    Flow y = flow_of(&call->out[0]);
    int64_t samples = call->in[0].shape.dims[0];
    int64_t size = shape_elements(call->in[0].shape) / samples;
    for (int64_t n = 0; n < samples; n++) {
        uint32_t seat = seats ? seats[n] : place->first_sample + (uint32_t)n;
        for (int64_t e = 0; e < size; e += FACTORS) {
            float factors[FACTORS];
            int64_t count = smaller(FACTORS, size - e);
            dropout_factors(factors, call->parameters, place, seat, e, count);
            drop(flow_from(y, n * size + e), flow_from(x, n * size + e), factors, count);
        }
    }
}

CPU_KERNEL(dropout) = {.run = run_dropout};
