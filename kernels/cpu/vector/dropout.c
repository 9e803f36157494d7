#include "base/batch.h"
#include "base/random.h"
#include "kernels/cpu/vector/flow.h"

enum { DRAWS_PER_BLOCK = 8, BLOCKS = 32, DRAWS = BLOCKS * DRAWS_PER_BLOCK };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's low half must come first");

typedef union Draws {
    uint32_t words[BLOCKS][4];
    uint16_t halves[DRAWS];
} Draws;

/* A fixed number of blocks, so that the compiler runs Philox across the lanes. */
static void draw(Draws *draws, DropoutParameters parameters, uint32_t step, uint32_t sample,
                 uint32_t first_block)
{
    for (uint32_t block = 0; block < BLOCKS; block++) {
        RandomWords drawn =
            random_words(parameters.seed, parameters.stream, step, sample, first_block + block);
        UNROLL
        for (int i = 0; i < 4; i++)
            draws->words[block][i] = drawn.word[i];
    }
}

static void drop(Flow y, Flow x, int64_t count, const Draws *draws, DropoutParameters parameters)
{
    for (int64_t i = 0; i < count; i += LANES) {
        Integers bits = shorts_load(draws->halves + i, LANES);
        Vector factor =
            vector_where(bits >= (int32_t)parameters.threshold, vector_of(parameters.scale));
        flow_store(y, i, flow_load(x, i, count - i) * factor, count - i);
    }
}

static void run_dropout(const Call *call, void *scratch)
{
    (void)scratch;
    DropoutParameters parameters = *(const DropoutParameters *)call->parameters;
    Flow x = flow_of(&call->in[0]);
    const ShardPlace *place = call->in[1].data;
    Flow y = flow_of(&call->out[0]);
    int64_t samples = call->in[0].shape.dims[0];
    int64_t size = shape_elements(call->in[0].shape) / samples;
    for (int64_t n = 0; n < samples; n++) {
        for (int64_t e = 0; e < size; e += DRAWS) {
            Draws draws;
            draw(&draws, parameters, place->step, place->first_sample + (uint32_t)n,
                 (uint32_t)(e / DRAWS_PER_BLOCK));
            drop(flow_from(y, n * size + e), flow_from(x, n * size + e), smaller(DRAWS, size - e),
                 &draws, parameters);
        }
    }
}

CPU_KERNEL(dropout) = {.run = run_dropout};
