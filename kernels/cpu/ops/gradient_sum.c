/* The kernels that sum micro-batches as integers and turn the sum back into a gradient. */
#include "kernels/cpu/simd/row_sum.h"
#include "kernels/cpu/simd/typed_pointer.h"
#include "kernels/update.h"

#if LANES == 16

INLINE Longs round_to_integers(Floats value)
{
    return (Longs)_mm512_cvtps_epi64(value);
}

INLINE Doubles integers_to_doubles(Longs value)
{
    return _mm512_cvtepi64_pd((__m512i)value);
}

#else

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

/* A pass over a chunk takes this many micro-batches. Its squares are summed in 16 lanes, as a
 * RowSum's terms are. */
enum {
    PASS_MICRO_BATCHES = 2,
    CHUNK_LONGS = CHUNK / LONG_LANES,
};

/* The gradients that a piece adds up, and what it has seen of them. */
typedef struct MicroBatches {
    Vector largest; /* a float's exponent alone is zero, a power of two or infinity: never a NaN */
    ExactSum squared_norms;
    const float *gradients;
    int64_t count;
    int64_t stride;
    const uint16_t *lengths;
    float to_integer; /* a power of two, so that only the conversion rounds */
    float to_square;
} MicroBatches;

static MicroBatches micro_batches_of(const Call *call)
{
    const Tensor *gradients = &call->in[0];
    const StepState *state = call->in[1].data;
    return (MicroBatches){.gradients = gradients->data,
                          .count = gradients->data ? gradients->shape.dims[0] : 0,
                          .stride = gradients->shape.dims[1],
                          .lengths = call->in[2].data,
                          .to_integer = ldexpf(1, (int)state->fraction_bits),
                          .to_square = square_scale(state)};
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
    for (int64_t i = 0; i < element_floats; i++)
        typed_prefetch(pointer, (CHUNK + at) * element_floats + i * LINE_FLOATS);
}

INLINE void add_squared_norms(ExactSum *sum, const Vector squares[LINE_VECTORS])
{
    RowSum lanes = {0};
    UNROLL
    for (int i = 0; i < LINE_VECTORS; i++)
        row_sum_add(&lanes, i * LANES, squares[i]);
    exact_add(sum, (float)row_sum_total(lanes));
}

/* Returns the sum of the squares that it leaves in the gradient. */
INLINE double pass_over_chunk(ChunkTotal total, MicroBatches *micro_batches,
                              const float *const rows[], int count)
{
    float to_integer = micro_batches->to_integer, to_square = micro_batches->to_square;
    Vector largest = micro_batches->largest;
    Vector of_micro_batches[PASS_MICRO_BATCHES][LINE_VECTORS] = {0};
    RowSum of_total = {0};
    for (int64_t at = 0; at < CHUNK_LONGS; at += LINE_LONGS) {
        Longs sums[LINE_LONGS] = {0};
        if (total.before || total.after)
            prefetch_next_chunk(total.before ? total.before : total.after, 2, at * LONG_LANES);
        if (total.before) {
            UNROLL
            for (int i = 0; i < LINE_LONGS; i++)
                sums[i] = total.before[at + i];
        }
        UNROLL
        for (int micro_batch = 0; micro_batch < count; micro_batch++) {
            const float *row = rows[micro_batch] + at * LONG_LANES;
            prefetch_next_chunk(rows[micro_batch], 1, at * LONG_LANES);
            UNROLL
            for (int i = 0; i < LINE_VECTORS; i++) {
                Vector value = vector_load(row + i * LANES, LANES);
                largest = vector_max(largest, vector_where(integers_of(0x7f800000), value));
                value *= to_square;
                Vector *squares = &of_micro_batches[micro_batch][i];
                *squares = vector_multiply_add(value, value, *squares);
            }
            UNROLL
            for (int i = 0; i < LINE_LONGS; i++)
                sums[i] += round_to_integers(((const Floats *)row)[i] * to_integer);
        }
        if (total.after) {
            UNROLL
            for (int i = 0; i < LINE_LONGS; i++)
                total.after[at + i] = sums[i];
            continue;
        }
        UNROLL
        for (int i = 0; i < LINE_LONGS; i++) {
            Floats value = CONVERT(Floats, integers_to_doubles(sums[i]) * total.scale);
            total.gradient[at + i] = value;
            of_total.part[i] += widen(value) * widen(value);
        }
    }
    micro_batches->largest = largest;
    UNROLL
    for (int micro_batch = 0; micro_batch < count; micro_batch++)
        add_squared_norms(&micro_batches->squared_norms, of_micro_batches[micro_batch]);
    return row_sum_total(of_total);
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

/* `seen` has what each piece saw. It adds up the same however the chunks were cut. */
typedef struct ChunkLoop {
    const Call *call;
    int64_t chunks;
    MicroBatches *seen;
} ChunkLoop;

static void sum_chunks(CpuLaunch *launch, const Call *call, WorkerFunction *function,
                       StepStats *step_stats)
{
    int64_t chunks = shape_elements(call->out[0].shape) / CHUNK;
    int64_t pieces = pieces_for(launch, chunks, CHUNK);
    const ChunkLoop loop = {call, chunks, SCRATCH_NEW(&launch->shared, MicroBatches, pieces)};
    for_each_piece(launch, pieces, function, &loop);
    if (launch->sizing || !call->in[0].data)
        return;
    int64_t exponent = 0;
    for (const MicroBatches *seen = loop.seen; seen < loop.seen + pieces; seen++) {
        for (int i = 0; i < LANES; i++)
            exponent = larger(exponent, ((Integers)seen->largest)[i] >> 23);
        for (int i = 0; i < EXACT_LIMBS; i++)
            step_stats->squared_norms.limb[i] += seen->squared_norms.limb[i];
    }
    step_stats->exponents[exponent] = 1;
}

static void accumulate_chunks(const void *context, Worker *worker)
{
    const ChunkLoop *loop = context;
    bool overwrite = ((const AccumulateParameters *)loop->call->parameters)->overwrite;
    while (next_piece(worker)) {
        MicroBatches micro_batches = micro_batches_of(loop->call);
        const Range chunks = worker_range(worker, loop->chunks);
        for (int64_t chunk = chunks.first; chunk < chunks.first + chunks.count; chunk++) {
            Longs *sum = (Longs *)loop->call->out[0].data + chunk * CHUNK_LONGS;
            add_chunk((ChunkTotal){overwrite ? NULL : sum, .after = sum}, &micro_batches, chunk);
        }
        loop->seen[worker->piece] = micro_batches;
    }
}

void CPU_KERNEL(accumulate)(const Call *call, CpuLaunch *launch)
{
    sum_chunks(launch, call, accumulate_chunks, call->out[1].data);
}

static void dequantize_chunks(const void *context, Worker *worker)
{
    const ChunkLoop *loop = context;
    const Call *call = loop->call;
    const Longs *sum = call->in[3].data;
    float *gradient = call->out[0].data;
    double *squared_norms = call->out[1].data;
    while (next_piece(worker)) {
        MicroBatches micro_batches = micro_batches_of(call);
        double scale = step_scale(call->in[1].data, call->out[2].data,
                                  *(const OverflowCheckParameters *)call->parameters);
        const Range chunks = worker_range(worker, loop->chunks);
        for (int64_t chunk = chunks.first; chunk < chunks.first + chunks.count; chunk++) {
            ChunkTotal total = {sum ? sum + chunk * CHUNK_LONGS : NULL,
                                .gradient = (Floats *)(gradient + chunk * CHUNK), scale};
            squared_norms[chunk] = add_chunk(total, &micro_batches, chunk);
        }
        loop->seen[worker->piece] = micro_batches;
    }
}

void CPU_KERNEL(dequantize)(const Call *call, CpuLaunch *launch)
{
    sum_chunks(launch, call, dequantize_chunks, call->out[2].data);
}

static void add_stats(const void *context, Range range)
{
    const Call *call = context;
    const float *stats = call->in[0].data;
    StepStats *step_stats = call->out[0].data;
    for (int64_t i = range.first; i < range.first + range.count; i++)
        if (!exact_add(&step_stats_sums(step_stats)[i], stats[i]))
            __atomic_store_n(&step_stats->not_finite, 1, __ATOMIC_RELAXED);
}

void CPU_KERNEL(add_stats)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[0].shape), sizeof(ExactSum), add_stats, call);
}

void CPU_KERNEL(overflow_check)(const Call *call, CpuLaunch *launch)
{
    if (!launch->sizing)
        step_overflow_check(call->out[0].data, call->in[0].data,
                            *(const OverflowCheckParameters *)call->parameters);
}

void CPU_KERNEL(clip)(const Call *call, CpuLaunch *launch)
{
    if (launch->sizing)
        return;
    const double *squared_norms = call->in[0].data;
    int64_t chunks = shape_elements(call->in[0].shape);
    double sum = 0;
    for (int64_t i = 0; i < chunks; i++)
        sum += squared_norms[i];
    step_clip(call->out[0].data, sum, *(const ClipParameters *)call->parameters);
}
