/* Sums over the rows of a tensor, in the two stages of tiling.h. */
#include "kernels/cuda/sums.h"

#include "kernels/cuda/tiling.cuh"

template <int W> DEVICE void bias_gradient_tile(const BiasGradientArguments &a)
{
    Tile tile = tile_of_thread(a.tiling);
    Pack<W> sum = {};
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * a.tiling.channels + tile.channel;
        Pack<W> dy = load<W>(a.dy + index);
        if (a.y) {
            Pack<W> y = load<W>(a.y + index);
            for (int i = 0; i < W; i++)
                dy.at[i] *= slope(a.activation, y.at[i]);
            store(a.dx + index, dy);
        }
        for (int i = 0; i < W; i++)
            sum.at[i] += dy.at[i];
    }
    partial_sum(a.partials, a.tiling, tile, 0, sum);
}

CUDA_KERNEL(bias_gradient_partial_kernel, BiasGradientArguments)
{
    WITH_WIDTH(a.tiling.width, bias_gradient_tile, a);
}

CUDA_KERNEL(bias_gradient_total_kernel, BiasGradientArguments)
{
    if (channel_of_warp() >= a.tiling.channels)
        return;
    double total = partial_total(a.partials, a.tiling, 0, 0);
    if (leads_warp())
        a.dbias[channel_of_warp()] = (float)total;
}

/* Reads x once, and squares only small differences in float: a thread sums about its own first
 * value, then moves its sums to the block's mean. The block's plain sums are made in double. */
template <int W> DEVICE void moments_tile(const MomentsArguments &a)
{
    Tile tile = tile_of_thread(a.tiling);
    const float *x = a.x + tile.channel;
    Pack<W> origin = load<W>(x + tile.top * a.tiling.channels);
    Pack<W> pivot = tile.first < tile.end ? load<W>(x + tile.first * a.tiling.channels) : origin;
    Pack<W> sum = {};
    Pack<W> squares = {};
    uint32_t count = 0;
    for (uint32_t row = tile.first; row < tile.end; row += tile.step, count++) {
        Pack<W> value = load<W>(x + row * a.tiling.channels);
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

CUDA_KERNEL(moments_partial_kernel, MomentsArguments)
{
    WITH_WIDTH(a.tiling.width, moments_tile, a);
}

CUDA_KERNEL(moments_total_kernel, MomentsArguments)
{
    uint32_t channel = channel_of_warp();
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
