/* Batch norm with its residual, activation and pool, on the tiles of tiling.h, so that a thread
 * works out its channels' constants once. */
#include "kernels/cuda/batch_norm.h"

#include "kernels/cuda/pool.cuh"
#include "kernels/cuda/tiling.cuh"

template <int W> struct Norm {
    Pack<W> mean;
    Pack<W> scale;
    Pack<W> bias;
};

template <int W> DEVICE Norm<W> norm_of_tile(const BatchNormInputs &in, const Tile &tile)
{
    const float *moments = in.moments + 2 * tile.group * in.tiling.channels + tile.channel;
    Norm<W> norm = {load<W>(moments), load<W>(in.gain + tile.channel),
                    load<W>(in.bias + tile.channel)};
    Pack<W> variance = load<W>(moments + in.tiling.channels);
    for (int i = 0; i < W; i++)
        norm.scale.at[i] /= sqrtf(variance.at[i] + in.parameters.epsilon);
    return norm;
}

/* f(z), where `index` is that of the residual. Both directions use it, and so agree to the bit. */
template <int W>
DEVICE Pack<W> norm_result(const BatchNormInputs &in, const Norm<W> &norm, Pack<W> x,
                           uint32_t index)
{
    for (int i = 0; i < W; i++)
        x.at[i] = fmaf(x.at[i] - norm.mean.at[i], norm.scale.at[i], norm.bias.at[i]);
    if (in.residual) {
        Pack<W> residual = load<W>(in.residual + index);
        for (int i = 0; i < W; i++)
            x.at[i] += residual.at[i];
    }
    for (int i = 0; i < W; i++)
        x.at[i] = activate(in.parameters.activation, x.at[i]);
    return x;
}

/* The row of x at the first cell of the window that makes this row of y. */
DEVICE uint32_t window_corner(const BatchNormInputs &in, uint32_t row)
{
    Pixel pixel = pixel_at(in.output, row);
    uint32_t pool = in.parameters.pool;
    return pixel_index(in.input, {pixel.sample, pixel.row * pool, pixel.column * pool});
}

template <int W> DEVICE void batch_norm_tile(const BatchNormArguments &a)
{
    Tile tile = tile_of_thread(a.in.tiling);
    Norm<W> norm = norm_of_tile<W>(a.in, tile);
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * a.in.tiling.channels + tile.channel;
        store(a.y + index, norm_result(a.in, norm, load<W>(a.in.x + index), index));
    }
}

CUDA_KERNEL(batch_norm_kernel, BatchNormArguments)
{
    WITH_WIDTH(a.in.tiling.width, batch_norm_tile, a);
}

template <int W> DEVICE void batch_norm_pool_tile(const BatchNormArguments &a)
{
    Tile tile = tile_of_thread(a.in.tiling);
    Norm<W> norm = norm_of_tile<W>(a.in, tile);
    uint32_t channels = a.in.tiling.channels;
    uint32_t pool = a.in.parameters.pool;
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t corner = window_corner(a.in, row);
        Winners<W> winners = winners_start<W>(0);
        for (uint32_t down = 0; down < pool; down++) {
            for (uint32_t across = 0; across < pool; across++) {
                uint32_t at = (corner + down * a.in.input.width + across) * channels + tile.channel;
                winners_challenge(winners, norm_result(a.in, norm, load<W>(a.in.x + at), at),
                                  down * pool + across);
            }
        }
        winners_store(a.y, a.choice, row * channels + tile.channel, winners);
    }
}

CUDA_KERNEL(batch_norm_pool_kernel, BatchNormArguments)
{
    WITH_WIDTH(a.in.tiling.width, batch_norm_pool_tile, a);
}

/* The gradient has three stages: sums over y's rows, their totals, then
 * dx = scale * (dz - mean(dz) - (x - mean) * mean(dz * (x - mean)) / (variance + epsilon)). */

template <int W>
DEVICE Pack<W> norm_dz(const BatchNormInputs &in, const Norm<W> &norm, Pack<W> dy, Pack<W> x,
                       uint32_t index)
{
    Pack<W> y = norm_result(in, norm, x, index);
    for (int i = 0; i < W; i++)
        dy.at[i] *= slope(in.parameters.activation, y.at[i]);
    return dy;
}

/* The values of x that the pool chose for this row of y. */
template <int W>
DEVICE Pack<W> chosen_inputs(const BatchNormGradientArguments &a, uint32_t row, uint32_t channel)
{
    uint32_t channels = a.in.tiling.channels;
    uint32_t pool = a.in.parameters.pool;
    uint32_t corner = window_corner(a.in, row);
    Pack<W, uint8_t> choice = load<W>(a.choice + row * channels + channel);
    Pack<W> x;
    for (int i = 0; i < W; i++) {
        uint32_t chosen = corner + choice.at[i] / pool * a.in.input.width + choice.at[i] % pool;
        x.at[i] = load<1>(a.in.x + chosen * channels + channel + i).at[0];
    }
    return x;
}

/* The gradient that the pool passes to this row of x. Rows past the last window get none. */
template <int W>
DEVICE Pack<W> unpooled_gradient(const BatchNormGradientArguments &a, uint32_t row,
                                 uint32_t channel)
{
    uint32_t pool = a.in.parameters.pool;
    Pixel input = pixel_at(a.in.input, row);
    Pixel output = {input.sample, input.row / pool, input.column / pool};
    if (output.row >= a.in.output.height || output.column >= a.in.output.width)
        return {};
    uint32_t index = pixel_index(a.in.output, output) * a.in.tiling.channels + channel;
    Pack<W> dy = load<W>(a.dy + index);
    Pack<W, uint8_t> choice = load<W>(a.choice + index);
    for (int i = 0; i < W; i++)
        if (choice.at[i] != input.row % pool * pool + input.column % pool)
            dy.at[i] = 0;
    return dy;
}

template <int W> DEVICE void batch_norm_sums_tile(const BatchNormGradientArguments &a)
{
    const Tiling &tiling = a.in.tiling;
    Tile tile = tile_of_thread(tiling);
    Norm<W> norm = norm_of_tile<W>(a.in, tile);
    Pack<W> gradients = {};
    Pack<W> products = {};
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * tiling.channels + tile.channel;
        Pack<W> x = a.choice ? chosen_inputs<W>(a, row, tile.channel) : load<W>(a.in.x + index);
        Pack<W> dz = norm_dz(a.in, norm, load<W>(a.dy + index), x, index);
        for (int i = 0; i < W; i++) {
            gradients.at[i] += dz.at[i];
            products.at[i] = fmaf(dz.at[i], x.at[i] - norm.mean.at[i], products.at[i]);
        }
    }
    partial_sum(a.partials, tiling, tile, SUM_OF_GRADIENTS, gradients);
    partial_sum(a.partials, tiling, tile, SUM_OF_PRODUCTS, products);
}

CUDA_KERNEL(batch_norm_gradient_partial_kernel, BatchNormGradientArguments)
{
    WITH_WIDTH(a.in.tiling.width, batch_norm_sums_tile, a);
}

DEVICE float *corrections_of(const BatchNormGradientArguments &a, uint32_t group, int sum)
{
    return a.corrections + (group * GRADIENT_SUMS + sum) * a.in.tiling.channels;
}

CUDA_KERNEL(batch_norm_gradient_total_kernel, BatchNormGradientArguments)
{
    const Tiling &tiling = a.in.tiling;
    uint32_t channel = channel_of_warp();
    if (channel >= tiling.channels)
        return;
    double rows = a.input_tiling.rows;
    double dgain = 0;
    double dbias = 0;
    for (uint32_t group = 0; group < tiling.groups; group++) {
        double gradients = partial_total(a.partials, tiling, SUM_OF_GRADIENTS, group);
        double products = partial_total(a.partials, tiling, SUM_OF_PRODUCTS, group);
        double variance = (double)a.in.moments[(2 * group + 1) * tiling.channels + channel] +
                          a.in.parameters.epsilon;
        dgain += products / sqrt(variance);
        dbias += gradients;
        if (leads_warp()) {
            corrections_of(a, group, SUM_OF_GRADIENTS)[channel] = (float)(gradients / rows);
            corrections_of(a, group, SUM_OF_PRODUCTS)[channel] =
                (float)(products / (rows * variance));
        }
    }
    if (leads_warp()) {
        a.dgain[channel] = (float)dgain;
        a.dbias[channel] = (float)dbias;
    }
}

template <int W> DEVICE void batch_norm_gradient_tile(const BatchNormGradientArguments &a)
{
    Tile tile = tile_of_thread(a.input_tiling);
    Norm<W> norm = norm_of_tile<W>(a.in, tile);
    Pack<W> level = load<W>(corrections_of(a, tile.group, SUM_OF_GRADIENTS) + tile.channel);
    Pack<W> tilt = load<W>(corrections_of(a, tile.group, SUM_OF_PRODUCTS) + tile.channel);
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * a.input_tiling.channels + tile.channel;
        Pack<W> x = load<W>(a.in.x + index);
        Pack<W> dy = a.choice ? unpooled_gradient<W>(a, row, tile.channel) : load<W>(a.dy + index);
        Pack<W> dz = norm_dz(a.in, norm, dy, x, index);
        if (a.dz)
            store(a.dz + index, dz);
        Pack<W> dx;
        for (int i = 0; i < W; i++)
            dx.at[i] = norm.scale.at[i] *
                       fmaf(norm.mean.at[i] - x.at[i], tilt.at[i], dz.at[i] - level.at[i]);
        store(a.dx + index, dx);
    }
}

CUDA_KERNEL(batch_norm_gradient_kernel, BatchNormGradientArguments)
{
    WITH_WIDTH(a.input_tiling.width, batch_norm_gradient_tile, a);
}
