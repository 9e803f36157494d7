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

/* Forward and backward both use these two, and so agree to the bit. */
template <int W> DEVICE Vec<W> normalized(const ChannelAffine<W> &norm, Vec<W> x)
{
    for (int i = 0; i < W; i++)
        x.at[i] = fmaf(x.at[i] - norm.mean.at[i], norm.scale.at[i], norm.bias.at[i]);
    return x;
}

template <typename T, int W>
DEVICE Vec<W> plus_residual(const BatchNormInputs &in, Vec<W> z, Stored<T, W> residual)
{
    return in.residual ? vec_add(z, to_float<T, W>(residual)) : z;
}

static_assert((int)MASK_SPAN_BYTES == (int)VECTOR_BYTES,
              "a thread has a byte of the mask to itself");

template <int W> DEVICE uint8_t mask_of(Clamp clamp, Vec<W> z)
{
    uint32_t mask = 0;
    for (int i = 0; i < W; i++)
        mask |= is_flat(clamp, z.at[i]) ? 0 : 1U << i;
    return (uint8_t)mask;
}

/* What is prefetched of a row, as it is stored. */
template <typename T, int W> struct NormRow {
    Stored<T, W> x;
    Stored<T, W> residual;
};

TILED_KERNEL(batch_norm, BatchNormArguments)
{
    const Tiling &tiling = a.in.tiling;
    Tile tile = tile_of_thread(tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    auto fetch = [&](uint32_t row) {
        uint32_t index = tile_index(tiling, tile, row);
        return NormRow<T, W>{load_stored<T, W>(a.in.x, index),
                             load_if_given<T, W>(a.in.residual, index)};
    };
    with_activation<W>(a.in.parameters.activation, true, [&](auto f) {
        tile_visit<is_clamp<decltype(f)>>(tile, fetch, [&](uint32_t row, const NormRow<T, W> &in) {
            uint32_t index = tile_index(tiling, tile, row);
            Vec<W> z = plus_residual<T>(a.in, normalized(norm, to_float<T, W>(in.x)), in.residual);
            store_as<T>(a.y, index, activate(f, z));
            if constexpr (is_clamp<decltype(f)>)
                if (a.mask)
                    a.mask[index / W] = mask_of(f, z);
        });
    });
}

TILED_KERNEL(batch_norm_pool, BatchNormArguments)
{
    Tile tile = tile_of_thread(a.in.tiling);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    with_activation<W>(a.in.parameters.activation, true, [&](auto f) {
        constexpr uint32_t SIDE = is_clamp<decltype(f)> ? CELLS_AT_ONCE : 1;
        auto value = [&](Vec<W> x) { return activate(f, normalized(norm, x)); };
        for (uint32_t i = 0; i < tile.count; i++) {
            uint32_t row = tile_row(tile, i);
            WindowMax<W> best =
                window_max<T, W, SIDE>(a.in.pooling, a.in.x, row, tile.channel, value);
            window_max_store<T>(a.y, a.argmax, tile_index(a.in.tiling, tile, row), best);
        }
    });
}

/* The gradient has three stages: dz and its sums over y's rows, the corrections from their totals,
 * and dx. The sums are linear in dy, so windows that overlap can each add their own term. */

/* Those members that a kernel does not read take no registers. */
template <typename T, int W> struct NormGradientRow {
    Stored<T, W> x;
    Stored<T, W> dy;
    uint32_t mask;
};

/* The mask stands in for the residual in all common cases, so that is not prefetched, and a Clamp
 * never has one. */
template <typename T, int W, typename F>
DEVICE Vec<W> norm_dz(F f, const BatchNormInputs &in, Vec<W> dy, Vec<W> z, uint32_t index)
{
    if constexpr (!is_clamp<F>)
        z = plus_residual<T>(in, z, load_if_given<T, W>(in.residual, index));
    return times_derivative(f, dy, z);
}

/* It multiplies, so that a gradient that is not finite stays so. */
template <int W> DEVICE Vec<W> times_mask(Vec<W> dy, uint32_t mask)
{
    for (int i = 0; i < W; i++)
        dy.at[i] *= mask >> i & 1 ? 1.0F : 0.0F;
    return dy;
}

/* The values of x that the pool chose for this row of y. */
template <typename T, int W>
DEVICE Vec<W> chosen_inputs(const BatchNormGradientArguments &a, uint32_t row, uint32_t channel)
{
    const Pooling &pooling = a.in.pooling;
    const Window &window = pooling.window;
    Pixel output = pixel_at(pooling.output, row);
    uint32_t corner = pixel_index(pooling.input, window_corner(window, output));
    Vec<W, uint8_t> argmax = load<W>(a.argmax + row * pooling.channels + channel);
    uint32_t across = window.size[1];
    Vec<W> x;
    for (int i = 0; i < W; i++) {
        uint32_t chosen =
            corner + argmax.at[i] / across * pooling.input.width + argmax.at[i] % across;
        x.at[i] = load_as<T, 1>(a.in.x, chosen * pooling.channels + channel + i).at[0];
    }
    return x;
}

template <typename T, int W, bool POOLED> DEVICE void sums_tile(const BatchNormGradientArguments &a)
{
    const Tiling &tiling = a.in.tiling;
    Tile tile = tile_of_thread(tiling, SWEEP_BACKWARD);
    ChannelAffine<W> norm = norm_of_tile<W>(a.in, tile);
    Vec<W> gradients = {};
    Vec<W> products = {};
    auto fetch = [&](uint32_t row) {
        uint32_t index = tile_index(tiling, tile, row);
        return NormGradientRow<T, W>{POOLED
                                         ? to_stored<T>(chosen_inputs<T, W>(a, row, tile.channel))
                                         : load_stored<T, W>(a.in.x, index),
                                     load_stored<T, W>(a.dy, index), 0};
    };
    auto add = [&](Vec<W> dz, Vec<W> x) {
        for (int i = 0; i < W; i++) {
            gradients.at[i] += dz.at[i];
            products.at[i] = fmaf(dz.at[i], x.at[i] - norm.mean.at[i], products.at[i]);
        }
    };
    if (!POOLED && W > 1 && a.mask) {
        auto fetch_with_mask = [&](uint32_t row) {
            NormGradientRow<T, W> in = fetch(row);
            in.mask = a.mask[tile_index(tiling, tile, row) / W];
            return in;
        };
        tile_visit<true>(tile, fetch_with_mask, [&](uint32_t row, const NormGradientRow<T, W> &in) {
            Vec<W> dz = times_mask(to_float<T, W>(in.dy), in.mask);
            store_as<T>(a.dz, tile_index(tiling, tile, row), dz);
            add(dz, to_float<T, W>(in.x));
        });
    } else {
        with_activation<W>(a.in.parameters.activation, !a.in.residual, [&](auto f) {
            auto use = [&](uint32_t row, const NormGradientRow<T, W> &in) {
                uint32_t index = tile_index(tiling, tile, row);
                Vec<W> x = to_float<T, W>(in.x);
                Vec<W> dz = norm_dz<T>(f, a.in, to_float<T, W>(in.dy), normalized(norm, x), index);
                if (!is_clamp<decltype(f)> && a.dz)
                    store_as<T>(a.dz, index, dz);
                add(dz, x);
            };
            tile_visit<is_clamp<decltype(f)>, POOLED ? 1 : PREFETCH_ROWS>(tile, fetch, use);
        });
    }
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
        double variance = (double)a.in.moments[(2 * group + 1) * tiling.channels + channel] +
                          a.in.parameters.epsilon;
        Vec<GRADIENT_SUMS, double> sums = partial_totals<GRADIENT_SUMS>(a.partials, tiling, group);
        double gradients = sums.at[SUM_OF_GRADIENTS];
        double products = sums.at[SUM_OF_PRODUCTS];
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
        return NormGradientRow<T, W>{load_stored<T, W>(a.in.x, index),
                                     POOLED ? Stored<T, W>{} : load_stored<T, W>(a.dy, index), 0};
    };
    with_activation<W>(a.in.parameters.activation, !a.in.residual, [&](auto f) {
        auto use = [&](uint32_t row, const NormGradientRow<T, W> &in) {
            uint32_t index = tile_index(tiling, tile, row);
            Vec<W> x = to_float<T, W>(in.x);
            Vec<W> dy =
                POOLED ? window_max_gradient<T, W>(a.in.pooling, a.dy, a.argmax, row, tile.channel)
                       : to_float<T, W>(in.dy);
            Vec<W> dz = norm_dz<T>(f, a.in, dy, normalized(norm, x), index);
            Vec<W> dx;
            for (int i = 0; i < W; i++) {
                float correction = fmaf(norm.mean.at[i] - x.at[i], x_factor.at[i], -offset.at[i]);
                dx.at[i] =
                    fmaf(norm.scale.at[i], dz.at[i], a.in.parameters.fixed ? 0.0F : correction);
            }
            store_as<T>(a.dx, index, dx);
        };
        tile_visit<is_clamp<decltype(f)> && !POOLED>(tile, fetch, use);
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
