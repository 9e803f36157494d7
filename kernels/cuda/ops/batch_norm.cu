/* Batch norm with its residual, activation and pool, on the tiles of tiling.h, so that a thread
 * works out its channels' constants once. Group norm runs these kernels too. */
#include "kernels/cuda/ops/batch_norm.h"

#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/common/tiling.cuh"
#include "kernels/cuda/ops/pool.cuh"

template <int W> struct ChannelAffine {
    Vec<W> mean;
    Vec<W> scale;
    Vec<W> bias;
};

/* Row `row` of the moments, at a vector's channels. */
template <int W> DEVICE Vec<W> moments_at(const BatchNormInputs &in, uint32_t row, uint32_t channel)
{
    if (in.group_channels == 1)
        return load<W>(in.moments + row * in.tiling.channels + channel);
    Vec<W> moments;
    for (int i = 0; i < W; i++)
        moments.at[i] = in.moments[(row * in.tiling.channels + channel + i) / in.group_channels];
    return moments;
}

template <int W> DEVICE ChannelAffine<W> norm_of_tile(const BatchNormInputs &in, const Tile &tile)
{
    ChannelAffine<W> norm = {moments_at<W>(in, 2 * tile.group, tile.channel),
                             load<W>(in.weight + tile.channel), load<W>(in.bias + tile.channel)};
    Vec<W> variance = moments_at<W>(in, 2 * tile.group + 1, tile.channel);
    for (int i = 0; i < W; i++)
        norm.scale.at[i] /= sqrtf(variance.at[i] + in.parameters.epsilon);
    return norm;
}

/* A vector of each tensor, as it is stored. Those that a kernel does not read take no registers. */
template <typename T, int W> struct NormRow {
    Stored<T, W> x;
    Stored<T, W> residual;
    Stored<T, W> dy;
};

template <typename T, int W>
DEVICE NormRow<T, W> norm_fetch(const BatchNormInputs &in, uint32_t index)
{
    return {load_stored<T, W>(in.x, index), load_if_given<T, W>(in.residual, index), {}};
}

/* z = norm(x) + residual. Forward and backward both use this, and so agree to the bit. */
template <typename T, int W>
DEVICE Vec<W> norm_z(const BatchNormInputs &in, const ChannelAffine<W> &norm,
                     const NormRow<T, W> &row)
{
    Vec<W> z = to_float<T, W>(row.x);
    for (int i = 0; i < W; i++)
        z.at[i] = fmaf(z.at[i] - norm.mean.at[i], norm.scale.at[i], norm.bias.at[i]);
    return in.residual ? vec_add(z, to_float<T, W>(row.residual)) : z;
}

template <typename T, int W>
DEVICE Vec<W> norm_result(const BatchNormInputs &in, const ChannelAffine<W> &norm,
                          const NormRow<T, W> &row)
{
    return activate(in.parameters.activation, norm_z(in, norm, row));
}

template <typename T, int W>
DEVICE Vec<W> norm_dz(const BatchNormInputs &in, const ChannelAffine<W> &norm,
                      const NormRow<T, W> &row)
{
    return times_derivative(in.parameters.activation, to_float<T, W>(row.dy),
                            norm_z(in, norm, row));
}

/* The row of x at the first cell of the window that makes this row of y. */
DEVICE uint32_t window_corner(const BatchNormInputs &in, uint32_t row)
{
    Pixel pixel = pixel_at(in.output, row);
    uint32_t pool = in.parameters.pool;
    return pixel_index(in.input, {pixel.sample, pixel.row * pool, pixel.column * pool});
}

TILED_KERNEL(batch_norm, BatchNormArguments)
{
    const Tiling &tiling = a.in.tiling;
    Tile tile = tile_of_thread(tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    auto fetch = [&](uint32_t row) {
        return norm_fetch<T, W>(a.in, tile_index(tiling, tile, row));
    };
    tile_visit(tile, fetch, [&](uint32_t row, const NormRow<T, W> &in) {
        store_as<T>(a.y, tile_index(tiling, tile, row), norm_result(a.in, norm, in));
    });
}

VECTOR_KERNEL(batch_norm_pool, BatchNormArguments)
{
    Tile tile = tile_of_thread(a.in.tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    uint32_t channels = a.in.tiling.channels;
    uint32_t pool = a.in.parameters.pool;
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t corner = window_corner(a.in, row);
        WindowMax<W> best = window_max_start<W>(0);
        for (uint32_t down = 0; down < pool; down++) {
            for (uint32_t across = 0; across < pool; across++) {
                uint32_t at = (corner + down * a.in.input.width + across) * channels + tile.channel;
                NormRow<T, W> cell = {load_stored<T, W>(a.in.x, at), {}, {}};
                window_max_update(best, norm_result(a.in, norm, cell), down * pool + across);
            }
        }
        window_max_store<T>(a.y, a.argmax, row * channels + tile.channel, best);
    }
}

/* The gradient has three stages: dz and its sums over y's rows, the corrections from their totals,
 * and dx. */

/* The values of x that the pool chose for this row of y. */
template <typename T, int W>
DEVICE Vec<W> chosen_inputs(const BatchNormGradientArguments &a, uint32_t row, uint32_t channel)
{
    uint32_t channels = a.in.tiling.channels;
    uint32_t pool = a.in.parameters.pool;
    uint32_t corner = window_corner(a.in, row);
    Vec<W, uint8_t> argmax = load<W>(a.argmax + row * channels + channel);
    Vec<W> x;
    for (int i = 0; i < W; i++) {
        uint32_t chosen = corner + argmax.at[i] / pool * a.in.input.width + argmax.at[i] % pool;
        x.at[i] = load_as<T, 1>(a.in.x, chosen * channels + channel + i).at[0];
    }
    return x;
}

/* The gradient that the pool passes to this row of x. Rows past the last window get none. */
template <typename T, int W>
DEVICE Vec<W> unpooled_gradient(const BatchNormGradientArguments &a, uint32_t row, uint32_t channel)
{
    uint32_t pool = a.in.parameters.pool;
    Pixel input = pixel_at(a.in.input, row);
    Pixel output = {input.sample, input.row / pool, input.column / pool};
    if (output.row >= a.in.output.height || output.column >= a.in.output.width)
        return {};
    uint32_t index = pixel_index(a.in.output, output) * a.in.tiling.channels + channel;
    Vec<W> dy = load_as<T, W>(a.dy, index);
    Vec<W, uint8_t> argmax = load<W>(a.argmax + index);
    for (int i = 0; i < W; i++)
        if (argmax.at[i] != input.row % pool * pool + input.column % pool)
            dy.at[i] = 0;
    return dy;
}

template <typename T, int W, bool POOLED> DEVICE void sums_tile(const BatchNormGradientArguments &a)
{
    const Tiling &tiling = a.in.tiling;
    Tile tile = tile_of_thread(tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    Vec<W> gradients = {};
    Vec<W> products = {};
    auto fetch = [&](uint32_t row) {
        uint32_t index = tile_index(tiling, tile, row);
        NormRow<T, W> in = {};
        if constexpr (POOLED)
            in.x = to_stored<T>(chosen_inputs<T, W>(a, row, tile.channel));
        else
            in = norm_fetch<T, W>(a.in, index);
        in.dy = load_stored<T, W>(a.dy, index);
        return in;
    };
    tile_visit<POOLED ? 1 : PREFETCH_ROWS>(tile, fetch, [&](uint32_t row, const NormRow<T, W> &in) {
        Vec<W> x = to_float<T, W>(in.x);
        Vec<W> dz = norm_dz(a.in, norm, in);
        if (a.dz)
            store_as<T>(a.dz, tile_index(tiling, tile, row), dz);
        for (int i = 0; i < W; i++) {
            gradients.at[i] += dz.at[i];
            products.at[i] = fmaf(dz.at[i], x.at[i] - norm.mean.at[i], products.at[i]);
        }
    });
    partial_sum(a.partials, tiling, tile, SUM_OF_GRADIENTS, gradients);
    partial_sum(a.partials, tiling, tile, SUM_OF_PRODUCTS, products);
}

TILED_KERNEL(batch_norm_sums, BatchNormGradientArguments)
{
    sums_tile<T, W, false>(a);
}

TILED_KERNEL(batch_norm_pool_sums, BatchNormGradientArguments)
{
    sums_tile<T, W, true>(a);
}

CUDA_KERNEL(batch_norm_total_kernel, BatchNormGradientArguments)
{
    const Tiling &tiling = a.in.tiling;
    uint32_t channel = warp_index();
    if (channel >= tiling.channels)
        return;
    double factor = (double)a.in.weight[channel] / a.input_tiling.rows;
    double dweight = 0;
    double dbias = 0;
    for (uint32_t group = 0; group < tiling.groups; group++) {
        double gradients = partial_total(a.partials, tiling, SUM_OF_GRADIENTS, group);
        double products = partial_total(a.partials, tiling, SUM_OF_PRODUCTS, group);
        double variance = (double)a.in.moments[(2 * group + 1) * tiling.channels + channel] +
                          a.in.parameters.epsilon;
        dweight += products / sqrt(variance);
        dbias += gradients;
        if (is_lane_zero())
            corrections_store(a.corrections, tiling, group, channel, factor * gradients,
                              factor * products, variance);
    }
    if (is_lane_zero()) {
        a.dweight[channel] = (float)dweight;
        a.dbias[channel] = (float)dbias;
    }
}

template <typename T, int W, bool POOLED>
DEVICE void gradient_tile(const BatchNormGradientArguments &a)
{
    const Tiling &tiling = a.input_tiling;
    Tile tile = tile_of_thread(tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    const float *corrections = a.corrections + tile.channel;
    Vec<W> offset =
        load<W>(corrections + corrections_index(tiling, tile.group, SUM_OF_GRADIENTS, 0));
    Vec<W> x_factor =
        load<W>(corrections + corrections_index(tiling, tile.group, SUM_OF_PRODUCTS, 0));
    auto fetch = [&](uint32_t row) {
        uint32_t index = tile_index(tiling, tile, row);
        return NormRow<T, W>{load_stored<T, W>(a.in.x, index),
                             {},
                             POOLED ? to_stored<T>(unpooled_gradient<T, W>(a, row, tile.channel))
                                    : load_stored<T, W>(a.dy, index)};
    };
    tile_visit<POOLED ? 1 : PREFETCH_ROWS>(tile, fetch, [&](uint32_t row, NormRow<T, W> in) {
        uint32_t index = tile_index(tiling, tile, row);
        /* Rarely present here (see reuse_dz in batch_norm.c), so it is not prefetched. */
        in.residual = load_if_given<T, W>(a.in.residual, index);
        Vec<W> x = to_float<T, W>(in.x);
        Vec<W> dz = norm_dz(a.in, norm, in);
        Vec<W> dx;
        for (int i = 0; i < W; i++) {
            float correction = fmaf(norm.mean.at[i] - x.at[i], x_factor.at[i], -offset.at[i]);
            dx.at[i] = fmaf(norm.scale.at[i], dz.at[i], a.in.parameters.fixed ? 0.0F : correction);
        }
        store_as<T>(a.dx, index, dx);
    });
}

TILED_KERNEL(batch_norm_gradient, BatchNormGradientArguments)
{
    gradient_tile<T, W, false>(a);
}

TILED_KERNEL(batch_norm_pool_gradient, BatchNormGradientArguments)
{
    gradient_tile<T, W, true>(a);
}
