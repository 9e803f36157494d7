/* Sums over the rows of a tensor, in the two stages of tiling.h. */
#include "kernels/cuda/sums.h"

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/tiling.cuh"

PACKED_KERNEL(bias_gradient_sums, BiasGradientArguments)
{
    Tile tile = tile_of_thread(a.tiling);
    Pack<W> bias = a.bias ? load<W>(a.bias + tile.channel) : Pack<W>{};
    Pack<W> sum = {};
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * a.tiling.channels + tile.channel;
        Pack<W> dy = load_as<T, W>(a.dy, index);
        if (a.at) {
            dy = times_slope(a.activation, dy, pack_add(load_as<T, W>(a.at, index), bias));
            store_as<T>(a.dx, index, dy);
        }
        sum = pack_add(sum, dy);
    }
    partial_sum(a.partials, a.tiling, tile, 0, sum);
}

CUDA_KERNEL(bias_gradient_total_kernel, BiasGradientArguments)
{
    if (warp_index() >= a.columns)
        return;
    double total = partial_total(a.partials, a.tiling, 0, 0);
    if (leads_warp())
        a.dbias[warp_index()] = (float)(a.accumulate ? total + a.dbias[warp_index()] : total);
}

/* Reads x once, and squares only small differences in float: a thread sums about its own first
 * value, then moves its sums to the block's mean. The block's plain sums are made in double. */
PACKED_KERNEL(moments_sums, MomentsArguments)
{
    Tile tile = tile_of_thread(a.tiling);
    const T *x = static_cast<const T *>(a.x) + tile.channel;
    Pack<W> origin = load_as<T, W>(x, tile.top * a.tiling.channels);
    Pack<W> pivot =
        tile.first < tile.end ? load_as<T, W>(x, tile.first * a.tiling.channels) : origin;
    Pack<W> sum = {};
    Pack<W> squares = {};
    uint32_t count = 0;
    for (uint32_t row = tile.first; row < tile.end; row += tile.step, count++) {
        Pack<W> value = load_as<T, W>(x, row * a.tiling.channels);
        for (int i = 0; i < W; i++) {
            float difference = value.at[i] - pivot.at[i];
            sum.at[i] += difference;
            squares.at[i] = fmaf(difference, difference, squares.at[i]);
        }
    }

    Pack<W> offset; /* of the block's mean from the origin */
    for (int i = 0; i < W; i++)
        offset.at[i] = fmaf((float)count, pivot.at[i] - origin.at[i], sum.at[i]);
    offset = tile_sum(a.tiling, offset);
    uint32_t rows = tile.end - tile.top;
    for (int i = 0; i < W; i++) {
        offset.at[i] /= (float)rows;
        float move = pivot.at[i] - origin.at[i] - offset.at[i];
        squares.at[i] = fmaf(move, fmaf((float)count, move, 2 * sum.at[i]), squares.at[i]);
    }
    squares = tile_sum(a.tiling, squares);
    if (!tile.leads)
        return;
    for (int i = 0; i < W; i++) {
        double mean = (double)origin.at[i] + offset.at[i];
        partial_store(a.partials, a.tiling, tile, SUM_OF_VALUES, i, rows * mean);
        partial_store(a.partials, a.tiling, tile, SUM_OF_SQUARES, i,
                      rows * mean * mean + squares.at[i]);
    }
}

CUDA_KERNEL(moments_total_kernel, MomentsArguments)
{
    uint32_t channel = warp_index();
    uint32_t channels = a.tiling.channels;
    if (channel >= channels)
        return;
    double rows = a.tiling.rows;
    double means = 0;
    double variances = 0;
    for (uint32_t group = 0; group < a.tiling.groups; group++) {
        double mean = partial_total(a.partials, a.tiling, SUM_OF_VALUES, group) / rows;
        double variance =
            partial_total(a.partials, a.tiling, SUM_OF_SQUARES, group) / rows - mean * mean;
        if (variance < 0)
            variance = 0;
        means += mean;
        variances += variance;
        if (leads_warp()) {
            a.moments[2 * group * channels + channel] = (float)mean;
            a.moments[(2 * group + 1) * channels + channel] = (float)variance;
        }
    }
    if (leads_warp()) {
        a.statistics[channel] = (float)means;
        a.statistics[channels + channel] = (float)(variances * rows / (rows - 1));
    }
}
