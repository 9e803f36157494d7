/* The kernels that sum micro-batches as integers and turn the sum back into a gradient. */
#include "kernels/cpu/simd/typed_pointer.h"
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

/* A pass over a chunk takes this many micro-batches, and keeps this many sums of squares side by
 * side. */
enum { CHUNK_LONGS = CHUNK / LONG_LANES, PASS_MICRO_BATCHES = 2, CHAINS = 4 };

/* The gradients that a call adds up, and what it has seen of them. */
typedef struct MicroBatches {
    Vector largest; /* a float's exponent alone is zero, a power of two or infinity: never a NaN */
    StepStats *step_stats;
    const float *gradients;
    int64_t count;
    int64_t stride;
    const uint16_t *lengths;
    float to_integer; /* a power of two, so that only the conversion rounds */
    float to_square;
} MicroBatches;

static MicroBatches micro_batches_of(const Call *call, StepStats *step_stats)
{
    const Tensor *gradients = &call->in[0];
    const StepState *state = call->in[1].data;
    return (MicroBatches){.gradients = gradients->data,
                          .count = gradients->data ? gradients->shape.dims[0] : 0,
                          .stride = gradients->shape.dims[1],
                          .lengths = call->in[2].data,
                          .to_integer = ldexpf(1, (int)state->fraction_bits),
                          .to_square = square_scale(state),
                          .step_stats = step_stats};
}

/* A chunk's total starts as `before`, or as zeros. It ends in `after`, or else in `gradient`. */
typedef struct ChunkTotal {
    const Longs *before;
    Longs *after;
    Floats *gradient;
    double scale;
} ChunkTotal;

/* Hardware prefetchers are slow to follow several streams, so each prefetches one chunk ahead. */
INLINE void prefetch_next_chunk(const void *vector, int64_t element_floats, int64_t at)
{
    TypedPointer pointer = typed_of_floats((float *)vector);
    UNROLL
    for (int64_t i = 0; i < CHAINS * LONG_LANES * element_floats; i += LINE_FLOATS)
        typed_prefetch(pointer, (CHUNK + at) * element_floats + i);
}

INLINE void add_squared_norms(StepStats *step_stats, Vector squared_norms)
{
    float total = 0;
    for (int i = 0; i < LANES; i++)
        total += squared_norms[i];
    exact_add(&step_stats->squared_norms, total);
}

/* Returns the sum of the squares that it leaves in the gradient. */
INLINE double pass_over_chunk(ChunkTotal total, MicroBatches *micro_batches,
                              const float *const rows[], int count)
{
    float to_integer = micro_batches->to_integer, to_square = micro_batches->to_square;
    Vector largest = micro_batches->largest;
    Vector of_micro_batches[PASS_MICRO_BATCHES] = {0};
    Doubles of_total[CHAINS] = {0};
    for (int64_t at = 0; at < CHUNK_LONGS; at += CHAINS) {
        Longs sums[CHAINS] = {0};
        if (total.before || total.after)
            prefetch_next_chunk(total.before ? total.before : total.after, 2, at * LONG_LANES);
        if (total.before) {
            UNROLL
            for (int i = 0; i < CHAINS; i++)
                sums[i] = total.before[at + i];
        }
        UNROLL
        for (int micro_batch = 0; micro_batch < count; micro_batch++) {
            const float *row = rows[micro_batch] + at * LONG_LANES;
            prefetch_next_chunk(rows[micro_batch], 1, at * LONG_LANES);
            Vector first = vector_load(row, LANES), second = vector_load(row + LANES, LANES);
            Integers exponent = integers_of(0x7f800000);
            largest = vector_max(
                largest, vector_max(vector_where(exponent, first), vector_where(exponent, second)));
            first *= to_square;
            second *= to_square;
            of_micro_batches[micro_batch] = vector_multiply_add(
                second, second, vector_multiply_add(first, first, of_micro_batches[micro_batch]));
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
    micro_batches->largest = largest;
    UNROLL
    for (int micro_batch = 0; micro_batch < count; micro_batch++)
        add_squared_norms(micro_batches->step_stats, of_micro_batches[micro_batch]);
    double squared_norms = 0;
    Doubles lanes = (of_total[0] + of_total[1]) + (of_total[2] + of_total[3]);
    for (int i = 0; i < LONG_LANES; i++)
        squared_norms += lanes[i];
    return squared_norms;
}

static const float *chunk_of_micro_batch(float padded[CHUNK], const MicroBatches *micro_batches,
                                         int64_t micro_batch, int64_t chunk)
{
    const float *gradient =
        micro_batches->gradients + micro_batch * micro_batches->stride + chunk * CHUNK;
    int64_t length = micro_batches->lengths[chunk];
    if (length == CHUNK)
        return gradient;
    memcpy(padded, gradient, length * sizeof *padded);
    memset(padded + length, 0, (CHUNK - length) * sizeof *padded);
    return padded;
}

static double add_chunk(ChunkTotal total, MicroBatches *micro_batches, int64_t chunk)
{
    float padded[PASS_MICRO_BATCHES][CHUNK];
    Longs so_far[CHUNK_LONGS];
    for (int64_t done = 0;; done += PASS_MICRO_BATCHES, total.before = so_far) {
        int64_t left = micro_batches->count - done;
        const float *rows[PASS_MICRO_BATCHES] = {0};
        for (int64_t i = 0; i < smaller(left, PASS_MICRO_BATCHES); i++)
            rows[i] = chunk_of_micro_batch(padded[i], micro_batches, done + i, chunk);
        if (left == 0)
            return pass_over_chunk(total, micro_batches, rows, 0);
        if (left == 1)
            return pass_over_chunk(total, micro_batches, rows, 1);
        ChunkTotal part =
            left > PASS_MICRO_BATCHES ? (ChunkTotal){total.before, .after = so_far} : total;
        double squared_norms = pass_over_chunk(part, micro_batches, rows, PASS_MICRO_BATCHES);
        if (left == PASS_MICRO_BATCHES)
            return squared_norms;
    }
}

static void mark_largest(const MicroBatches *micro_batches)
{
    int64_t exponent = 0;
    for (int i = 0; i < LANES; i++)
        exponent = larger(exponent, ((Integers)micro_batches->largest)[i] >> 23);
    micro_batches->step_stats->exponents[exponent] = 1;
}

static void run_accumulate(const Call *call, void *scratch)
{
    (void)scratch;
    bool overwrite = ((const AccumulateParameters *)call->parameters)->overwrite;
    MicroBatches micro_batches = micro_batches_of(call, call->out[1].data);
    Longs *sum = call->out[0].data;
    int64_t chunks = shape_elements(call->out[0].shape) / CHUNK;
    for (int64_t chunk = 0; chunk < chunks; chunk++, sum += CHUNK_LONGS)
        add_chunk((ChunkTotal){overwrite ? NULL : sum, .after = sum}, &micro_batches, chunk);
    mark_largest(&micro_batches);
}

static void run_add_stats(const Call *call, void *scratch)
{
    (void)scratch;
    const float *stats = call->in[0].data;
    StepStats *step_stats = call->out[0].data;
    int64_t count = shape_elements(call->in[0].shape);
    for (int64_t i = 0; i < count; i++)
        if (!exact_add(&step_stats_sums(step_stats)[i], stats[i]))
            step_stats->not_finite = 1;
}

static void run_overflow_check(const Call *call, void *scratch)
{
    (void)scratch;
    step_overflow_check(call->out[0].data, call->in[0].data,
                        *(const OverflowCheckParameters *)call->parameters);
}

static void run_dequantize(const Call *call, void *scratch)
{
    (void)scratch;
    MicroBatches micro_batches = micro_batches_of(call, call->out[2].data);
    const Longs *sum = call->in[3].data;
    float *gradient = call->out[0].data;
    double *squared_norms = call->out[1].data;
    double scale = step_scale(call->in[1].data, micro_batches.step_stats,
                              *(const OverflowCheckParameters *)call->parameters);
    int64_t chunks = shape_elements(call->out[1].shape);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        ChunkTotal total = {sum ? sum + chunk * CHUNK_LONGS : NULL,
                            .gradient = (Floats *)(gradient + chunk * CHUNK), scale};
        squared_norms[chunk] = add_chunk(total, &micro_batches, chunk);
    }
    if (micro_batches.count)
        mark_largest(&micro_batches);
}

static void run_clip(const Call *call, void *scratch)
{
    (void)scratch;
    const double *squared_norms = call->in[0].data;
    int64_t chunks = shape_elements(call->in[0].shape);
    double sum = 0;
    for (int64_t i = 0; i < chunks; i++)
        sum += squared_norms[i];
    step_clip(call->out[0].data, sum, *(const ClipParameters *)call->parameters);
}

CPU_KERNEL(accumulate) = {.run = run_accumulate};
CPU_KERNEL(add_stats) = {.run = run_add_stats};
CPU_KERNEL(overflow_check) = {.run = run_overflow_check};
CPU_KERNEL(dequantize) = {.run = run_dequantize};
CPU_KERNEL(clip) = {.run = run_clip};
