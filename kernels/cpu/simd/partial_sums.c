#include "kernels/cpu/simd/partial_sums.h"

enum {
    MAX_PARTIAL_FLOATS = 1 << 20, /* more would leave the cache before they were added */
    COMBINED_FLOATS = 512,        /* of each slice at a time */
};

PartialSums partial_sums_new(CpuLaunch *launch, const Tensor *total, int64_t slices,
                             bool accumulates)
{
    PartialSums sums = {typed_of(total), .slices = slices, .is_direct = true};
    if (!total->data)
        return sums;
    sums.count = shape_elements(total->shape);
    sums.slices = smaller(slices, slices_for(MAX_PARTIAL_FLOATS, sums.count));
    sums.is_direct = sums.slices == 1 && !(accumulates && sums.total.bf16);
    if (!sums.is_direct)
        sums.partials =
            SCRATCH_NEW(&launch->shared, float, round_up(sums.count, LINE_FLOATS) * sums.slices);
    return sums;
}

static void combine(const void *context, Range range)
{
    const PartialSums sums = *(const PartialSums *)context;
    const int64_t end = range.first + range.count;
    for (int64_t first = range.first; first < end; first += COMBINED_FLOATS) {
        int64_t count = smaller(COMBINED_FLOATS, end - first);
        float *total = sums.partials + first;
        for (int64_t slice = 1; slice < sums.slices; slice++) {
            const float *partial = (const float *)partial_sums_of(&sums, slice).data + first;
            for (int64_t i = 0; i < count; i += LANES) {
                Vector sum =
                    vector_load(total + i, count - i) + vector_load(partial + i, count - i);
                vector_store(total + i, sum, count - i);
            }
        }
        typed_copy(typed_from(sums.total, first), typed_of_floats(total), count);
    }
}

void partial_sums_combine(CpuLaunch *launch, const PartialSums *sums)
{
    if (!sums->is_direct)
        for_each_range(launch, sums->count, sums->slices, combine, sums);
}

ChannelTotals channel_sums_total(const ChannelSums *sums, Range spans, int64_t channel)
{
    const int64_t vectors = divide_up(sums->channels, LANES);
    const ChannelTotals *slice =
        sums->totals + spans.first * sums->slices * vectors + channel / LANES;
    ChannelTotals total = {0};
    for (int64_t s = 0; s < spans.count * sums->slices; s++) {
#pragma omp simd
        for (int i = 0; i < LANES; i++) {
            total.first.lane[i] += slice[s * vectors].first.lane[i];
            total.second.lane[i] += slice[s * vectors].second.lane[i];
        }
    }
    return total;
}
