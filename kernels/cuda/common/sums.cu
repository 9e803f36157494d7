/* Sums over the rows of a tensor, in the two stages of tiling.h. */
#include "kernels/cuda/common/sums.h"

#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/common/tiling.cuh"

template <typename T, int W> struct BiasRow {
    Stored<T, W> dy;
    Stored<T, W> at;
};

DEVICE void dbias_store(const BiasGradientArguments &a, uint32_t column, double total)
{
    a.dbias[column] = (float)(a.accumulate ? total + a.dbias[column] : total);
}

/* One slice needs no second stage. */
TILED_KERNEL(bias_gradient_sums, BiasGradientArguments)
{
    Tile tile = tile_of_thread(a.tiling, SWEEP_BACKWARD);
    Vec<W> bias = a.bias ? load<W>(a.bias + tile.channel) : Vec<W>{};
    Vec<W> sum = {};
    auto fetch = [&](uint32_t row) {
        uint32_t index = tile_index(a.tiling, tile, row);
        return BiasRow<T, W>{load_stored<T, W>(a.dy, index), load_if_given<T, W>(a.at, index)};
    };
    tile_visit(tile, fetch, [&](uint32_t row, BiasRow<T, W> in) {
        Vec<W> dy = to_float<T, W>(in.dy);
        if (a.at) {
            dy = times_derivative(a.activation, dy, vec_add(to_float<T, W>(in.at), bias));
            store_as<T>(a.dx, tile_index(a.tiling, tile, row), dy);
        }
        sum = vec_add(sum, dy);
    });
    sum = tile_sum(a.tiling, sum);
    for (int i = 0; i < W; i++) {
        if (a.tiling.slices > 1)
            partial_store(a.partials, a.tiling, tile, 0, i, sum.at[i]);
        else if (tile.is_leader && tile.channel + i < a.columns)
            dbias_store(a, tile.channel + i, sum.at[i]);
    }
}

CUDA_KERNEL(bias_gradient_total_kernel, BiasGradientArguments)
{
    if (warp_index() >= a.columns)
        return;
    double total = partial_totals<1>(a.partials, a.tiling, 0).at[0];
    if (is_lane_zero())
        dbias_store(a, warp_index(), total);
}

/* Reads x once, and squares only small differences in float: a thread sums deviations from its own
 * first value, then shifts its sums to the block's mean. The block's raw sums are in double. */
TILED_KERNEL(moments_sums, MomentsArguments)
{
    Tile tile = tile_of_thread(a.tiling, SWEEP_BACKWARD);
    const T *x = static_cast<const T *>(a.x) + tile.channel;
    Vec<W> origin = load_as<T, W>(x, tile.block_first * a.tiling.channels);
    Vec<W> pivot = tile.count ? load_as<T, W>(x, tile.first * a.tiling.channels) : origin;
    Vec<W> sum = {};
    Vec<W> squares = {};
    auto fetch = [&](uint32_t row) { return load_stored<T, W>(x, row * a.tiling.channels); };
    tile_visit<true, 2 * PREFETCH_ROWS>(tile, fetch, [&](uint32_t, Stored<T, W> stored) {
        Vec<W> value = to_float<T, W>(stored);
        for (int i = 0; i < W; i++) {
            float difference = value.at[i] - pivot.at[i];
            sum.at[i] += difference;
            squares.at[i] = fmaf(difference, difference, squares.at[i]);
        }
    });

    Vec<W> offset; /* of the block's mean from the origin */
    for (int i = 0; i < W; i++)
        offset.at[i] = fmaf((float)tile.count, pivot.at[i] - origin.at[i], sum.at[i]);
    offset = tile_sum(a.tiling, offset);
    uint32_t rows = tile.block_rows;
    for (int i = 0; i < W; i++) {
        offset.at[i] /= (float)rows;
        float move = pivot.at[i] - origin.at[i] - offset.at[i];
        squares.at[i] = fmaf(move, fmaf((float)tile.count, move, 2 * sum.at[i]), squares.at[i]);
    }
    squares = tile_sum(a.tiling, squares);
    if (!tile.is_leader)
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
        Vec<MOMENT_SUMS, double> sums = partial_totals<MOMENT_SUMS>(a.partials, a.tiling, group);
        double mean = sums.at[SUM_OF_VALUES] / rows;
        double variance = sums.at[SUM_OF_SQUARES] / rows - mean * mean;
        if (variance < 0)
            variance = 0;
        means += mean;
        variances += variance;
        if (is_lane_zero()) {
            a.moments[2 * group * channels + channel] = (float)mean;
            a.moments[(2 * group + 1) * channels + channel] = (float)variance;
        }
    }
    if (is_lane_zero()) {
        a.statistics[channel] = (float)means;
        a.statistics[channels + channel] = (float)(variances * rows / (rows - 1));
    }
}
