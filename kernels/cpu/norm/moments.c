#include "kernels/cpu/simd/running_moments.h"

/* Fewer rows are taken together if they are wide, so that they stay in L1. */
enum { MIN_ROWS = 16, MAX_FLOATS = 4096 };

/* The next rows are prefetched in their own order, from `ahead` on. */
INLINE void add_rows(RunningMoments *state, TypedPointer x, int64_t ahead, int64_t rows,
                     int64_t channels, int64_t left)
{
    Deviations even = {.first = typed_load(x, 0, left)};
    Deviations odd = even;
    for (int64_t row = rows % 2; row < rows; row += 2) {
        typed_prefetch_range(x, ahead + row * LANES, 2 * LANES);
        deviations_add(&even, typed_load(x, row * channels, left));
        deviations_add(&odd, typed_load(x, (row + 1) * channels, left));
    }
    running_moments_add(state, deviations_join(even, odd), rows);
}

INLINE void add_all_rows(RunningMoments *running, TypedPointer x, int64_t rows, int64_t channels)
{
    int64_t height = larger(MIN_ROWS, smaller(FLOAT_SUM_LENGTH, MAX_FLOATS / channels));
    for (int64_t first = 0; first < rows; first += height)
        for (int64_t c = 0; c < channels; c += LANES)
            add_rows(&running[c / LANES], typed_from(x, first * channels + c),
                     height * (channels + c) - c, smaller(height, rows - first), channels,
                     channels - c);
}

static void add_tensor(RunningMoments *running, TypedPointer x, int64_t rows, int64_t channels)
{
    if (x.bf16)
        add_all_rows(running, (TypedPointer){x.data, true}, rows, channels);
    else
        add_all_rows(running, (TypedPointer){x.data, false}, rows, channels);
}

static void finish(RunningMoments *running, int64_t channels)
{
    for (RunningMoments *state = running; state < running + divide_up(channels, LANES); state++) {
#pragma omp simd
        for (int i = 0; i < LANES; i++) {
            double offset = state->mean.lane[i] / (double)state->count;
            state->squares.lane[i] -= offset * state->mean.lane[i];
            state->mean.lane[i] = LANE(state->origin, i) + offset;
        }
    }
}

static void clear(RunningMoments *running, int64_t channels)
{
    memset(running, 0, divide_up(channels, LANES) * sizeof *running);
}

void measure_channels(RunningMoments *running, TypedPointer x, int64_t rows, int64_t channels)
{
    clear(running, channels);
    add_tensor(running, x, rows, channels);
    finish(running, channels);
}

Moments moments_new(Scratch *scratch, const Tensor out[2])
{
    int64_t channels = shape_columns(out[0].shape);
    Moments moments = {out[0].data, out[1].data, out[0].shape.dims[0], .channels = channels};
    moments.running = SCRATCH_NEW(scratch, RunningMoments, divide_up(channels, LANES));
    moments.sums = SCRATCH_NEW(scratch, double, 2 * channels);
    if (scratch->base) {
        clear(moments.running, channels);
        memset(moments.sums, 0, 2 * channels * sizeof(double));
    }
    return moments;
}

void moments_end_group(const Moments *moments, int64_t group)
{
    int64_t channels = moments->channels;
    float *means = moments->moments + group * 2 * channels;
    double count = (double)moments->running->count;
    finish(moments->running, channels);
    for (int64_t c = 0; c < channels; c++) {
        double mean = moments->running[c / LANES].mean.lane[c % LANES];
        double squares = moments->running[c / LANES].squares.lane[c % LANES];
        means[c] = (float)mean;
        means[channels + c] = (float)(squares / count);
        moments->sums[c] += mean;
        moments->sums[channels + c] += squares / (count - 1);
    }
    clear(moments->running, channels);
    if (group == moments->groups - 1)
        for (int64_t i = 0; i < 2 * channels; i++)
            moments->statistics[i] = (float)moments->sums[i];
}

static int64_t moments_scratch_bytes(const Call *call)
{
    Scratch scratch = {0};
    moments_new(&scratch, call->out);
    return scratch.bytes;
}

__attribute__((nonnull)) static void run_moments(const Call *call, void *scratch)
{
    const Moments moments = moments_new(&(Scratch){scratch, 0}, call->out);
    int64_t rows = shape_rows(call->in[0].shape) / moments.groups;
    for (int64_t group = 0; group < moments.groups; group++) {
        TypedPointer x = typed_from(typed_of(&call->in[0]), group * rows * moments.channels);
        add_tensor(moments.running, x, rows, moments.channels);
        moments_end_group(&moments, group);
    }
}

CPU_KERNEL(moments) = {.run = run_moments, .scratch_bytes = moments_scratch_bytes};
