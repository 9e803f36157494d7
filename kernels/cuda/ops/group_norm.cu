/* The second stages of a group norm's sums, in double. See group_norm.c for the rest. */
#include "kernels/cuda/ops/group_norm.h"

#include "kernels/cuda/common/sums.h"
#include "kernels/cuda/common/tiling.cuh"

/* A warp per total. */
CUDA_KERNEL(fold_kernel, FoldArguments)
{
    if (warp_index() >= a.count)
        return;
    double total = warp_total(a.partials + (size_t)warp_index() * a.slices, a.slices);
    if (leads_warp())
        a.totals[warp_index()] = total;
}

/* A warp's share, in the kernels that give each span of each sample one. */
struct ChannelSpan {
    uint32_t sample; /* past the last for the spare warps of the last block */
    uint32_t first;
    uint32_t channels;
    uint32_t mean; /* its index in the moments; the variance is `spans` later */
    double elements;
};

DEVICE ChannelSpan span_of_warp(const SpanSums &sums)
{
    uint32_t sample = warp_index() / sums.spans;
    uint32_t span = warp_index() % sums.spans;
    uint32_t channels = sums.tiling.channels / sums.spans;
    return {sample, span * channels, channels, 2 * sample * sums.spans + span,
            (double)sums.tiling.rows * channels};
}

/* The mean over the span's elements of one sum, with each channel's times its weight if there is
 * one. */
DEVICE double span_mean(const SpanSums &sums, const ChannelSpan &span, int sum, const float *weight)
{
    const double *partials =
        sums.partials + partial_index(sums.tiling, sum, span.sample, span.first);
    uint32_t slices = sums.tiling.slices;
    double total = 0;
    for (uint32_t i = lane_index(); i < span.channels * slices; i += WARP_THREADS)
        total += weight ? partials[i] * weight[span.first + i / slices] : partials[i];
    return reduce<Sum, WARP_THREADS>(total) / span.elements;
}

CUDA_KERNEL(group_moments_kernel, GroupMomentsArguments)
{
    ChannelSpan span = span_of_warp(a.sums);
    if (span.sample >= a.sums.tiling.groups)
        return;
    double mean = span_mean(a.sums, span, SUM_OF_VALUES, NULL);
    double variance = span_mean(a.sums, span, SUM_OF_SQUARES, NULL) - mean * mean;
    if (leads_warp()) {
        a.moments[span.mean] = (float)mean;
        a.moments[span.mean + a.sums.spans] = variance < 0 ? 0.0F : (float)variance;
    }
}

CUDA_KERNEL(group_corrections_kernel, GroupTotalsArguments)
{
    const Tiling &tiling = a.sums.tiling;
    ChannelSpan span = span_of_warp(a.sums);
    if (span.sample >= tiling.groups)
        return;
    double gradients = span_mean(a.sums, span, SUM_OF_GRADIENTS, a.weight);
    double products = span_mean(a.sums, span, SUM_OF_PRODUCTS, a.weight);
    double variance = (double)a.moments[span.mean + a.sums.spans] + a.epsilon;
    for (uint32_t i = lane_index(); i < span.channels; i += WARP_THREADS)
        corrections_store(a.corrections, tiling, span.sample, span.first + i, gradients, products,
                          variance);
}

/* dweight and dbias. A warp per channel, whose threads share out all slices of all samples. */
CUDA_KERNEL(group_totals_kernel, GroupTotalsArguments)
{
    const Tiling &tiling = a.sums.tiling;
    uint32_t channel = warp_index();
    if (channel >= tiling.channels)
        return;
    uint32_t span = channel / (tiling.channels / a.sums.spans);
    double dweight = 0;
    double dbias = 0;
    for (uint32_t i = lane_index(); i < tiling.groups * tiling.slices; i += WARP_THREADS) {
        uint32_t sample = i / tiling.slices;
        const double *slice = a.sums.partials + i % tiling.slices;
        double variance = (double)a.moments[(2 * sample + 1) * a.sums.spans + span] + a.epsilon;
        dweight += slice[partial_index(tiling, SUM_OF_PRODUCTS, sample, channel)] / sqrt(variance);
        dbias += slice[partial_index(tiling, SUM_OF_GRADIENTS, sample, channel)];
    }
    dweight = reduce<Sum, WARP_THREADS>(dweight);
    dbias = reduce<Sum, WARP_THREADS>(dbias);
    if (leads_warp()) {
        a.dweight[channel] = (float)dweight;
        a.dbias[channel] = (float)dbias;
    }
}
