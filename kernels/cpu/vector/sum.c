/* The kernels that sum shards as integers and turn the sum back into a gradient. */
#include "kernels/cpu/vector/flow.h"
#include "kernels/update.h"

/* One register of 64-bit lanes, and as many floats. */
#define LONG_LANES (LANES / 2)
typedef double Doubles __attribute__((vector_size(8 * LONG_LANES)));
typedef float Floats __attribute__((vector_size(4 * LONG_LANES), aligned(4)));

#if LANES == 16

INLINE Doubles widen(Floats value)
{
    return _mm512_cvtps_pd(value);
}

INLINE Longs round_to_integers(Floats value)
{
    return (Longs)_mm512_cvtps_epi64(value);
}

INLINE Doubles integers_to_doubles(Longs value)
{
    return _mm512_cvtepi64_pd((__m512i)value);
}

#else

INLINE Doubles widen(Floats value)
{
    Doubles wide = {0};
    UNROLL
    for (int i = 0; i < LONG_LANES; i++)
        wide[i] = value[i];
    return wide;
}

/* To nearest even, below 2^62. There is no such instruction, so this takes 32 bits at a time:
 * adding 1.5 * 2^(52 + k) leaves the nearest multiple of 2^k in a double's lowest bits. */
INLINE Longs round_to_integers(Floats narrow)
{
    const Doubles low_rounder = (Doubles){0} + 0x1.8p52;
    Doubles value = widen(narrow);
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

#endif

/* A pass over a chunk takes so many shards, and keeps so many sums of squares side by side. */
enum { CHUNK_LONGS = CHUNK / LONG_LANES, PASS_SHARDS = 2, CHAINS = 4 };

/* The gradients that a call adds up, and what it has seen of them. */
typedef struct Shards {
    Vector largest; /* a float's exponent alone is zero, a power of two or infinity: never a NaN */
    Tally *tally;
    const float *gradients;
    int64_t count;
    int64_t stride;
    const uint16_t *lengths;
    float to_integer; /* a power of two, so that only the conversion rounds */
    float to_square;
} Shards;

static Shards shards_of(const Call *call, Tally *tally)
{
    const Tensor *gradients = &call->in[0];
    const StepState *state = call->in[1].data;
    return (Shards){.gradients = gradients->data,
                    .count = gradients->data ? gradients->shape.dims[0] : 0,
                    .stride = gradients->shape.dims[1],
                    .lengths = call->in[2].data,
                    .to_integer = ldexpf(1, (int)state->fraction_bits),
                    .to_square = square_scale(state),
                    .tally = tally};
}

/* A chunk's total starts as `before`, or as zeros. It ends in `after`, or else in `gradient`. */
typedef struct Total {
    const Longs *before;
    Longs *after;
    Floats *gradient;
    double scale;
} Total;

/* Processors are slow to follow several streams, so each asks for the same place a chunk later. */
INLINE void fetch_next_chunk(const void *vector, int64_t element_floats, int64_t at)
{
    Flow flow = flow_of_floats((float *)vector);
    UNROLL
    for (int64_t i = 0; i < CHAINS * LONG_LANES * element_floats; i += LINE_FLOATS)
        flow_prefetch(flow, (CHUNK + at) * element_floats + i);
}

INLINE void add_squares(Tally *tally, Vector squares)
{
    float total = 0;
    for (int i = 0; i < LANES; i++)
        total += squares[i];
    exact_add(&tally->squares, total);
}

/* Returns the sum of the squares that it leaves in the gradient. */
INLINE double pass_over_chunk(Total total, Shards *shards, const float *const rows[], int count)
{
    float to_integer = shards->to_integer, to_square = shards->to_square;
    Vector largest = shards->largest;
    Vector of_shards[PASS_SHARDS] = {0};
    Doubles of_total[CHAINS] = {0};
    for (int64_t at = 0; at < CHUNK_LONGS; at += CHAINS) {
        Longs sums[CHAINS] = {0};
        if (total.before || total.after)
            fetch_next_chunk(total.before ? total.before : total.after, 2, at * LONG_LANES);
        if (total.before) {
            UNROLL
            for (int i = 0; i < CHAINS; i++)
                sums[i] = total.before[at + i];
        }
        UNROLL
        for (int shard = 0; shard < count; shard++) {
            const float *row = rows[shard] + at * LONG_LANES;
            fetch_next_chunk(rows[shard], 1, at * LONG_LANES);
            Vector first = vector_load(row, LANES), second = vector_load(row + LANES, LANES);
            Integers exponent = integers_of(0x7f800000);
            largest = vector_larger(largest, vector_larger(vector_where(exponent, first),
                                                           vector_where(exponent, second)));
            first *= to_square;
            second *= to_square;
            of_shards[shard] = vector_multiply_add(
                second, second, vector_multiply_add(first, first, of_shards[shard]));
            UNROLL
            for (int i = 0; i < CHAINS; i++)
                sums[i] += round_to_integers(((const Floats *)row)[i] * to_integer);
        }
        if (total.after) {
            UNROLL
            for (int i = 0; i < CHAINS; i++)
                total.after[at + i] = sums[i];
            continue;
        }
        UNROLL
        for (int i = 0; i < CHAINS; i++) {
            Floats value = CONVERT(Floats, integers_to_doubles(sums[i]) * total.scale);
            total.gradient[at + i] = value;
            of_total[i] += widen(value) * widen(value);
        }
    }
    shards->largest = largest;
    UNROLL
    for (int shard = 0; shard < count; shard++)
        add_squares(shards->tally, of_shards[shard]);
    double squares = 0;
    Doubles lanes = (of_total[0] + of_total[1]) + (of_total[2] + of_total[3]);
    for (int i = 0; i < LONG_LANES; i++)
        squares += lanes[i];
    return squares;
}

static const float *chunk_of_shard(float padded[CHUNK], const Shards *shards, int64_t shard,
                                   int64_t chunk)
{
    const float *gradient = shards->gradients + shard * shards->stride + chunk * CHUNK;
    int64_t length = shards->lengths[chunk];
    if (length == CHUNK)
        return gradient;
    memcpy(padded, gradient, length * sizeof *padded);
    memset(padded + length, 0, (CHUNK - length) * sizeof *padded);
    return padded;
}

static double add_chunk(Total total, Shards *shards, int64_t chunk)
{
    float padded[PASS_SHARDS][CHUNK];
    Longs so_far[CHUNK_LONGS];
    for (int64_t done = 0;; done += PASS_SHARDS, total.before = so_far) {
        int64_t left = shards->count - done;
        const float *rows[PASS_SHARDS] = {0};
        for (int64_t i = 0; i < smaller(left, PASS_SHARDS); i++)
            rows[i] = chunk_of_shard(padded[i], shards, done + i, chunk);
        if (left == 0)
            return pass_over_chunk(total, shards, rows, 0);
        if (left == 1)
            return pass_over_chunk(total, shards, rows, 1);
        Total part = left > PASS_SHARDS ? (Total){total.before, .after = so_far} : total;
        double squares = pass_over_chunk(part, shards, rows, PASS_SHARDS);
        if (left == PASS_SHARDS)
            return squares;
    }
}

static void mark_largest(const Shards *shards)
{
    int64_t exponent = 0;
    for (int i = 0; i < LANES; i++)
        exponent = larger(exponent, ((Integers)shards->largest)[i] >> 23);
    shards->tally->exponents[exponent] = 1;
}

static void run_accumulate(const Call *call, void *scratch)
{
    (void)scratch;
    bool overwrite = ((const AccumulateParameters *)call->parameters)->overwrite;
    Shards shards = shards_of(call, call->out[1].data);
    Longs *sum = call->out[0].data;
    int64_t chunks = shape_elements(call->out[0].shape) / CHUNK;
    for (int64_t chunk = 0; chunk < chunks; chunk++, sum += CHUNK_LONGS)
        add_chunk((Total){overwrite ? NULL : sum, .after = sum}, &shards, chunk);
    mark_largest(&shards);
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

static void run_resolve(const Call *call, void *scratch)
{
    (void)scratch;
    Shards shards = shards_of(call, call->out[2].data);
    const Longs *sum = call->in[3].data;
    float *gradient = call->out[0].data;
    double *squares = call->out[1].data;
    double scale =
        step_scale(call->in[1].data, shards.tally, *(const VerdictParameters *)call->parameters);
    int64_t chunks = shape_elements(call->out[1].shape);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        Total total = {sum ? sum + chunk * CHUNK_LONGS : NULL,
                       .gradient = (Floats *)(gradient + chunk * CHUNK), scale};
        squares[chunk] = add_chunk(total, &shards, chunk);
    }
    if (shards.count)
        mark_largest(&shards);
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
