#include "kernels/cpu/ops/dropout.h"

#include "kernels/cpu/simd/philox.h"
#include "kernels/cpu/simd/typed_pointer.h"

enum { FACTORS = 256 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's low half must come first");
_Static_assert(FACTORS % DROPOUT_RUN == 0, "runs are drawn whole");

/* Numbered so that zipping puts them in order. */
INLINE Longs block_numbers(void)
{
    Longs numbers = {0};
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        numbers[i] = i / 2 + i % 2 * (LANES / 4);
    return numbers;
}

INLINE void draw_run(Longs drawn[4], PhiloxBlocks counter, uint64_t seed)
{
    PhiloxBlocks sets[2] = {counter, counter};
    sets[1].word[0] += LANES / 2;
    philox_run(sets, seed);
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        const Longs *word = sets[i].word;
        longs_zip(drawn + 2 * i, (word[0] & UINT32_MAX) | word[1] << 32,
                  (word[2] & UINT32_MAX) | word[3] << 32);
    }
}

void dropout_factors(float *factors, const DropoutParameters *parameters,
                     const MicroBatchHeader *place, uint32_t token_index, int64_t first,
                     int64_t count)
{
    uint64_t seed = parameters->seed;
    Integers threshold = integers_of((int32_t)parameters->threshold);
    Vector scale = vector_of(parameters->scale);
    PhiloxBlocks counter = {{block_numbers() + (uint64_t)first / DRAWS_PER_BLOCK,
                             longs_of(token_index), longs_of(place->step),
                             longs_of(parameters->stream)}};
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

static void drop(TypedPointer y, TypedPointer x, const float *factors, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        typed_store(y, i, typed_load(x, i, count - i) * vector_load(factors + i, LANES), count - i);
}

static int64_t sample_size(const Call *call)
{
    return shape_elements(call->out[0].shape) / call->out[0].shape.dims[0];
}

/* A block is up to FACTORS elements of one sample. */
static void drop_blocks(const void *context, Range blocks)
{
    const Call *call = context;
    TypedPointer x = typed_of(&call->in[0]);
    const MicroBatchHeader *place = call->in[1].data;
    const uint32_t *token_indices = call->in[2].data;
    TypedPointer y = typed_of(&call->out[0]);
    int64_t size = sample_size(call);
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        int64_t n = block / divide_up(size, FACTORS);
        int64_t e = block % divide_up(size, FACTORS) * FACTORS;
        uint32_t token_index = token_indices ? token_indices[n] : place->first_sample + (uint32_t)n;
        float factors[FACTORS];
        int64_t count = smaller(FACTORS, size - e);
        dropout_factors(factors, call->parameters, place, token_index, e, count);
        if (x.data)
            drop(typed_from(y, n * size + e), typed_from(x, n * size + e), factors, count);
        else
            typed_copy(typed_from(y, n * size + e), typed_of_floats(factors), count);
    }
}

void CPU_KERNEL(dropout)(const Call *call, CpuLaunch *launch)
{
    int64_t size = sample_size(call);
    for_each_range(launch, call->out[0].shape.dims[0] * divide_up(size, FACTORS),
                   smaller(size, FACTORS), drop_blocks, call);
}
