/* The second stages of a group norm's sums, in double. See group_norm.c for the rest. */
#include "kernels/cuda/ops/group_norm.h"

#include "kernels/cuda/common/sums.h"
#include "kernels/cuda/common/tiling.cuh"

/* A warp per total. */
CUDA_KERNEL(slice_sum_kernel, SliceSumArguments)
{
    if (warp_index() >= a.count)
        return;
    double total = warp_total(a.partials + (size_t)warp_index() * a.slices, a.slices);
    if (is_lane_zero())
        a.totals[warp_index()] = total;
}

/* One channel group of one sample, which a warp takes. */
struct ChannelGroup {
    uint32_t sample; /* past the last for the spare warps of the last block */
    uint32_t first;
    uint32_t channels;
    uint32_t mean; /* its index in the moments; the variance is `channel_groups` later */
    double elements;
};

DEVICE ChannelGroup group_of_warp(const GroupSums &sums)
{
    uint32_t sample = warp_index() / sums.channel_groups;
    uint32_t group = warp_index() % sums.channel_groups;
    uint32_t channels = sums.tiling.channels / sums.channel_groups;
    return {sample, group * channels, channels, 2 * sample * sums.channel_groups + group,
            (double)sums.tiling.rows * channels};
}

/* The mean of one sum over the group's elements, with each channel scaled by `weight` if given. */
DEVICE double group_mean(const GroupSums &sums, const ChannelGroup &group, int sum,
                         const float *weight)
{
    const double *partials =
        sums.partials + partial_index(sums.tiling, sum, group.sample, group.first);
    uint32_t slices = sums.tiling.slices;
    double total = 0;
    for (uint32_t i = lane_index(); i < group.channels * slices; i += WARP_THREADS)
        total += weight ? partials[i] * weight[group.first + i / slices] : partials[i];
    return reduce<Sum, WARP_THREADS>(total) / group.elements;
}

CUDA_KERNEL(group_moments_kernel, GroupMomentsArguments)
{
    ChannelGroup group = group_of_warp(a.sums);
    if (group.sample >= a.sums.tiling.groups)
        return;
    double mean = group_mean(a.sums, group, SUM_OF_VALUES, NULL);
    double variance = group_mean(a.sums, group, SUM_OF_SQUARES, NULL) - mean * mean;
    if (is_lane_zero()) {
        a.moments[group.mean] = (float)mean;
        a.moments[group.mean + a.sums.channel_groups] = variance < 0 ? 0.0F : (float)variance;
    }
}

CUDA_KERNEL(group_corrections_kernel, GroupTotalsArguments)
{
    const Tiling &tiling = a.sums.tiling;
    ChannelGroup group = group_of_warp(a.sums);
    if (group.sample >= tiling.groups)
        return;
    double gradients = group_mean(a.sums, group, SUM_OF_GRADIENTS, a.weight);
    double products = group_mean(a.sums, group, SUM_OF_PRODUCTS, a.weight);
    double variance = (double)a.moments[group.mean + a.sums.channel_groups] + a.epsilon;
    for (uint32_t i = lane_index(); i < group.channels; i += WARP_THREADS)
        corrections_store(a.corrections, tiling, group.sample, group.first + i, gradients, products,
                          variance);
}

/* dweight and dbias. A warp per channel, whose threads share out all slices of all samples. */
CUDA_KERNEL(group_totals_kernel, GroupTotalsArguments)
{
    const Tiling &tiling = a.sums.tiling;
    uint32_t channel = warp_index();
    if (channel >= tiling.channels)
        return;
    uint32_t group = channel / (tiling.channels / a.sums.channel_groups);
    double dweight = 0;
    double dbias = 0;
    for (uint32_t i = lane_index(); i < tiling.groups * tiling.slices; i += WARP_THREADS) {
        uint32_t sample = i / tiling.slices;
        const double *slice = a.sums.partials + i % tiling.slices;
        double variance =
            (double)a.moments[(2 * sample + 1) * a.sums.channel_groups + group] + a.epsilon;
        dweight += slice[partial_index(tiling, SUM_OF_PRODUCTS, sample, channel)] / sqrt(variance);
        dbias += slice[partial_index(tiling, SUM_OF_GRADIENTS, sample, channel)];
    }
    dweight = reduce<Sum, WARP_THREADS>(dweight);
    dbias = reduce<Sum, WARP_THREADS>(dbias);
    if (is_lane_zero()) {
        a.dweight[channel] = (float)dweight;
        a.dbias[channel] = (float)dbias;
    }
}
