#include "kernels/cpu/norm/moments.h"

#include "kernels/cpu/norm/norm.h"

/* Fewer rows are taken together if they are wide, so that they stay in L1. */
enum { MIN_ROWS = 16, MAX_FLOATS = 4096 };

/* The next rows are prefetched in their own order, from `ahead` on. */
INLINE void add_rows(ChannelTotals *totals, TypedPointer x, int64_t ahead, int64_t rows,
                     int64_t channels, int64_t left)
{
    Deviations even = {.first = typed_load(x, 0, left)};
    Deviations odd = even;
    for (int64_t row = rows % 2; row < rows; row += 2) {
        typed_prefetch_range(x, ahead + row * LANES, 2 * LANES);
        deviations_add(&even, typed_load(x, row * channels, left));
        deviations_add(&odd, typed_load(x, (row + 1) * channels, left));
    }
    moments_add(totals, deviations_join(even, odd), rows);
}

INLINE void add_all_rows(ChannelTotals *totals, TypedPointer x, int64_t rows, int64_t channels)
{
    int64_t height = larger(MIN_ROWS, smaller(FLOAT_SUM_LENGTH, MAX_FLOATS / channels));
    for (int64_t first = 0; first < rows; first += height)
        for (int64_t c = 0; c < channels; c += LANES)
            add_rows(&totals[c / LANES], typed_from(x, first * channels + c),
                     height * (channels + c) - c, smaller(height, rows - first), channels,
                     channels - c);
}

void moments_add_rows(ChannelTotals *totals, TypedPointer x, int64_t rows, int64_t channels)
{
    if (x.bf16)
        add_all_rows(totals, (TypedPointer){x.data, true}, rows, channels);
    else
        add_all_rows(totals, (TypedPointer){x.data, false}, rows, channels);
}

typedef struct MomentsResult {
    float *moments, *statistics;
    const ChannelSums *sums;
    int64_t rows;
} MomentsResult;

static void store_channels(const void *context, Range vectors)
{
    const MomentsResult *result = context;
    const int64_t channels = result->sums->channels;
    const double rows = (double)result->rows;
    for (int64_t v = vectors.first; v < vectors.first + vectors.count; v++) {
        const int64_t c = v * LANES;
        ChannelTotals statistics = {0};
        for (int64_t span = 0; span < result->sums->spans; span++) {
            ChannelTotals totals = channel_sums_total(result->sums, (Range){span, 1}, c);
            Totals means;
            Totals variances;
#pragma omp simd
            for (int i = 0; i < LANES; i++) {
                double deviations =
                    squared_deviations(totals.first.lane[i], totals.second.lane[i], result->rows);
                means.lane[i] = totals.first.lane[i] / rows;
                variances.lane[i] = deviations / rows;
                statistics.first.lane[i] += means.lane[i];
                statistics.second.lane[i] += deviations / (rows - 1);
            }
            float *moments = result->moments + span * 2 * channels + c;
            vector_store(moments, totals_round(&means), channels - c);
            vector_store(moments + channels, totals_round(&variances), channels - c);
        }
        float *to = result->statistics + c;
        vector_store(to, totals_round(&statistics.first), channels - c);
        vector_store(to + channels, totals_round(&statistics.second), channels - c);
    }
}

void moments_store(CpuLaunch *launch, const Tensor out[2], const ChannelSums *sums, int64_t rows)
{
    for_each_range(launch, divide_up(sums->channels, LANES), channel_sums_size(sums),
                   store_channels, &(MomentsResult){out[0].data, out[1].data, sums, rows});
}

typedef struct MomentsPlan {
    TypedPointer x;
    int64_t rows; /* in a span */
    ChannelSums sums;
} MomentsPlan;

static void sum_slices(const void *context, Worker *worker)
{
    const MomentsPlan *plan = context;
    const ChannelSums *sums = &plan->sums;
    while (next_piece(worker)) {
        Range rows = range_part(plan->rows, sums->slices, worker->piece % sums->slices);
        int64_t first = worker->piece / sums->slices * plan->rows + rows.first;
        moments_add_rows(channel_sums_start(sums, worker->piece, (Range){0, sums->channels}),
                         typed_from(plan->x, first * sums->channels), rows.count, sums->channels);
    }
}

void CPU_KERNEL(moments)(const Call *call, CpuLaunch *launch)
{
    const Shape x = call->in[0].shape;
    int64_t spans = call->out[0].shape.dims[0];
    int64_t rows = shape_rows(x) / spans;
    int64_t slices = norm_slices(rows, shape_columns(x));
    const MomentsPlan plan = {typed_of(&call->in[0]), rows,
                              channel_sums_new(launch, spans, slices, shape_columns(x))};
    for_each_piece(launch, spans * slices, sum_slices, &plan);
    moments_store(launch, call->out, &plan.sums, rows);
}
