/* The kernels that sum shards as integers and turn the sum back into a gradient. */
#include "kernels/cpu/vector/vector.h"
#include "kernels/update.h"

/* One register of 64-bit lanes, and as many floats. */
#define LONG_LANES (LANES / 2)
typedef double Doubles __attribute__((vector_size(8 * LONG_LANES)));
typedef uint64_t Longs __attribute__((vector_size(8 * LONG_LANES), aligned(8)));
typedef float Floats __attribute__((vector_size(4 * LONG_LANES), aligned(4)));

INLINE Doubles widen(Floats value)
{
    Doubles wide = {0};
    UNROLL
    for (int i = 0; i < LONG_LANES; i++)
        wide[i] = value[i];
    return wide;
}

/* Rounds to nearest even, below 2^62. AVX2 has no such instruction, so this takes 32 bits at a
 * time: adding 1.5 * 2^(52 + k) leaves the nearest multiple of 2^k in a double's lowest bits. */
INLINE Longs round_to_integers(Doubles value)
{
    const Doubles low_rounder = (Doubles){0} + 0x1.8p52;
    Doubles high = value + 0x1.8p84;
    Doubles low = value - (high - 0x1.8p84) + low_rounder;
    return ((Longs)high << 32) + ((Longs)low - (Longs)low_rounder);
}

/* The reverse: each half is set into a double's lowest bits, and only their sum rounds. */
INLINE Doubles integers_to_doubles(Longs value)
{
    Longs high = ((value >> 32) ^ 0x80000000U) | (Longs)((Doubles){0} + 0x1p84);
    Longs low = (value & 0xffffffffU) | (Longs)((Doubles){0} + 0x1p52);
    return ((Doubles)high - (0x1p84 + 0x1p63 + 0x1p52)) + (Doubles)low;
}

static void run_accumulate(const Call *call, void *scratch)
{
    (void)scratch;
    bool overwrite = ((const AccumulateParameters *)call->parameters)->overwrite;
    const float *gradient = call->in[0].data;
    const StepState *state = call->in[1].data;
    Longs *sum = call->out[0].data;
    Tally *tally = call->out[1].data;
    int64_t count = shape_elements(call->in[0].shape);
    double scale = ldexp(1, (int)state->fraction_bits);
    float to_square = square_scale(state);
    /* A float's exponent alone is zero, a power of two or infinity: never a NaN. */
    Vector largest = {0};
    for (int64_t first = 0; first < count; first += CHUNK) {
        Vector squares = {0};
        for (int64_t i = first; i < first + CHUNK; i += LANES) {
            Vector value = vector_load(gradient + i, LANES);
            largest = vector_larger(largest, vector_where(integers_of(0x7f800000), value));
            squares = vector_multiply_add(value * to_square, value * to_square, squares);
            UNROLL
            for (int64_t half = 0; half < 2; half++, sum++) {
                Longs rounded =
                    round_to_integers(widen(((const Floats *)(gradient + i))[half]) * scale);
                *sum = overwrite ? rounded : *sum + rounded;
            }
        }
        float total = 0;
        for (int i = 0; i < LANES; i++)
            total += squares[i];
        exact_add(&tally->squares, total);
    }
    int64_t exponent = 0;
    for (int i = 0; i < LANES; i++)
        exponent = larger(exponent, ((Integers)largest)[i] >> 23);
    tally->exponents[exponent] = 1;
}

static void run_tally(const Call *call, void *scratch)
{
    (void)scratch;
    const float *measures = call->in[0].data;
    Tally *tally = call->out[0].data;
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t i = 0; i < count; i++)
        if (!exact_add(&tally_sums(tally)[i], measures[i]))
            tally->not_finite = 1;
}

static void run_verdict(const Call *call, void *scratch)
{
    (void)scratch;
    step_verdict(call->out[0].data, call->in[0].data, *(const VerdictParameters *)call->parameters);
}

/* Returns the sum of the chunk's squares. */
static double resolve_chunk(Floats *gradient, const Longs *sum, double scale)
{
    enum { CHAINS = 4 };
    Doubles squares[CHAINS] = {0};
    for (int64_t i = 0; i < CHUNK / LONG_LANES; i += CHAINS) {
        UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            Floats value = CONVERT(Floats, integers_to_doubles(sum[i + chain]) * scale);
            gradient[i + chain] = value;
            squares[chain] += widen(value) * widen(value);
        }
    }
    double total = 0;
    Doubles lanes = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    for (int i = 0; i < LONG_LANES; i++)
        total += lanes[i];
    return total;
}

static void run_resolve(const Call *call, void *scratch)
{
    (void)scratch;
    const int64_t *sum = call->in[0].data;
    const StepState *state = call->in[1].data;
    float *gradient = call->out[0].data;
    double *squares = call->out[1].data;
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t i = 0; i < count; i += CHUNK)
        squares[i / CHUNK] = resolve_chunk((Floats *)(gradient + i), (const Longs *)(sum + i),
                                           state->gradient_scale);
}

static void run_clip(const Call *call, void *scratch)
{
    (void)scratch;
    const double *squares = call->in[0].data;
    int64_t chunks = shape_elements(call->in[0].shape);
    double sum = 0;
    for (int64_t i = 0; i < chunks; i++)
        sum += squares[i];
    step_clip(call->out[0].data, sum, *(const ClipParameters *)call->parameters);
}

CPU_KERNEL(accumulate) = {.run = run_accumulate};
CPU_KERNEL(tally) = {.run = run_tally};
CPU_KERNEL(verdict) = {.run = run_verdict};
CPU_KERNEL(resolve) = {.run = run_resolve};
CPU_KERNEL(clip) = {.run = run_clip};
