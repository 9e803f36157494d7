/* Layer norm. A team takes a row, and finds it in the cache when it reads it again. The gradients
 * of gain and bias are sums over the rows, in the two stages of tiling.h. */
#include "kernels/cuda/layer_norm.h"

#include "kernels/cuda/teams.cuh"
#include "kernels/cuda/tiling.cuh"

struct RowNorm {
    float mean;
    float scale; /* 1 / deviation */
};

DEVICE RowNorm row_norm(Pack<2> moments, float epsilon)
{
    return {moments.at[0], 1 / sqrtf(moments.at[1] + epsilon)};
}

template <int W> DEVICE Pack<W> standardize(Pack<W> x, RowNorm norm)
{
    for (int i = 0; i < W; i++)
        x.at[i] = (x.at[i] - norm.mean) * norm.scale;
    return x;
}

/* The mean and the variance. The second pass sums about the first one's mean, and mends it. */
template <typename T, int W>
DEVICE Pack<2> row_moments(const LayerNormArguments &a, const Member &member)
{
    uint32_t columns = a.teams.columns;
    float sum = 0;
    for (uint32_t column = member.first; column < columns; column += member.step) {
        Pack<W> x = load_as<T, W>(a.x, member.row * columns + column);
        for (int i = 0; i < W; i++)
            sum += x.at[i];
    }
    float pivot = team_reduce<Sum>(a.teams, sum) / (float)columns;

    float differences = 0;
    float squares = 0;
    for (uint32_t column = member.first; column < columns; column += member.step) {
        Pack<W> x = load_as<T, W>(a.x, member.row * columns + column);
        for (int i = 0; i < W; i++) {
            float difference = x.at[i] - pivot;
            differences += difference;
            squares = fmaf(difference, difference, squares);
        }
    }
    float offset = team_reduce<Sum>(a.teams, differences) / (float)columns;
    float variance = fmaf(-offset, offset, team_reduce<Sum>(a.teams, squares) / (float)columns);
    return {{pivot + offset, variance < 0 ? 0.0F : variance}};
}

PACKED_KERNEL(layer_norm, LayerNormArguments)
{
    Member member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows)
        return;
    Pack<2> moments = row_moments<T, W>(a, member);
    if (!member.first)
        store(a.moments + 2 * member.row, moments);
    RowNorm norm = row_norm(moments, a.epsilon);
    for (uint32_t column = member.first; column < a.teams.columns; column += member.step) {
        uint32_t index = member.row * a.teams.columns + column;
        Pack<W> y = standardize(load_as<T, W>(a.x, index), norm);
        Pack<W> gain = load<W>(a.gain + column);
        Pack<W> bias = load<W>(a.bias + column);
        for (int i = 0; i < W; i++)
            y.at[i] = fmaf(y.at[i], gain.at[i], bias.at[i]);
        store_as<T>(a.y, index, y);
    }
}

PACKED_KERNEL(layer_norm_sums, LayerNormGradientArguments)
{
    Tile tile = tile_of_thread(a.tiling);
    Pack<W> dgain = {};
    Pack<W> dbias = {};
    for (uint32_t row = tile.first; row < tile.end; row += tile.step) {
        uint32_t index = row * a.tiling.channels + tile.channel;
        Pack<W> dy = load_as<T, W>(a.dy, index);
        Pack<W> x = load_as<T, W>(a.x, index);
        x = standardize(x, row_norm(load<2>(a.moments + 2 * row), a.epsilon));
        for (int i = 0; i < W; i++) {
            dgain.at[i] = fmaf(dy.at[i], x.at[i], dgain.at[i]);
            dbias.at[i] += dy.at[i];
        }
    }
    partial_sum(a.partials, a.tiling, tile, SUM_FOR_GAIN, dgain);
    partial_sum(a.partials, a.tiling, tile, SUM_FOR_BIAS, dbias);
}

CUDA_KERNEL(layer_norm_total_kernel, LayerNormGradientArguments)
{
    if (warp_index() >= a.tiling.channels)
        return;
    double dgain = partial_total(a.partials, a.tiling, SUM_FOR_GAIN, 0);
    double dbias = partial_total(a.partials, a.tiling, SUM_FOR_BIAS, 0);
    if (leads_warp()) {
        a.dgain[warp_index()] = (float)dgain;
        a.dbias[warp_index()] = (float)dbias;
    }
}

template <typename T, int W>
DEVICE Pack<W> gained_gradient(const LayerNormGradientArguments &a, uint32_t row, uint32_t column)
{
    Pack<W> dy = load_as<T, W>(a.dy, row * a.teams.columns + column);
    Pack<W> gain = load<W>(a.gain + column);
    for (int i = 0; i < W; i++)
        dy.at[i] *= gain.at[i];
    return dy;
}

/* With g = dy * gain and x standardized, dx = (g - mean(g) - x * mean(g * x)) / deviation. */
PACKED_KERNEL(layer_norm_gradient, LayerNormGradientArguments)
{
    Member member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows)
        return;
    uint32_t columns = a.teams.columns;
    RowNorm norm = row_norm(load<2>(a.moments + 2 * member.row), a.epsilon);
    float level = 0;
    float tilt = 0;
    for (uint32_t column = member.first; column < columns; column += member.step) {
        Pack<W> g = gained_gradient<T, W>(a, member.row, column);
        Pack<W> x = standardize(load_as<T, W>(a.x, member.row * columns + column), norm);
        for (int i = 0; i < W; i++) {
            level += g.at[i];
            tilt = fmaf(g.at[i], x.at[i], tilt);
        }
    }
    level = team_reduce<Sum>(a.teams, level) / (float)columns;
    tilt = team_reduce<Sum>(a.teams, tilt) / (float)columns;
    for (uint32_t column = member.first; column < columns; column += member.step) {
        Pack<W> g = gained_gradient<T, W>(a, member.row, column);
        Pack<W> x = standardize(load_as<T, W>(a.x, member.row * columns + column), norm);
        for (int i = 0; i < W; i++)
            g.at[i] = norm.scale * fmaf(-x.at[i], tilt, g.at[i] - level);
        store_as<T>(a.dx, member.row * columns + column, g);
    }
}
