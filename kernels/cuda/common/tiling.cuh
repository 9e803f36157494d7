/* The device side of tiling.h. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/common/tiling.h"

/* A VECTOR_KERNEL with room for PREFETCH_ROWS rows: 128 registers. */
#define TILED_KERNEL(name, Arguments) \
    VECTOR_VARIANTS(name, Arguments, TILED_BLOCKS_PER_SM, TILED_BLOCKS_PER_SM)

/* A pass that sums a tensor goes backward, and the one that follows it forward. Each then starts
 * with what the pass before it left in the L2 cache. */
enum Sweep { SWEEP_FORWARD, SWEEP_BACKWARD };

/* A thread's share: `count` rows, `step` apart. Rows are counted from the start of the tensor. */
struct Tile {
    uint32_t group;
    uint32_t channel; /* the first of its vector */
    uint32_t first;
    uint32_t step; /* wraps around, going backward */
    uint32_t count;
    uint32_t block_first;
    uint32_t block_rows;
    uint32_t partial; /* the index of its first partial sum */
    bool is_leader;   /* stores its vector's partial sums */
};

/* A thread past the last channel or the last row of a band gets no rows, but a channel that it may
 * read. */
DEVICE Tile tile_of_thread(const Tiling &tiling, Sweep sweep = SWEEP_FORWARD)
{
    Tile tile;
    uint32_t column_tile = blockIdx.x % tiling.column_tiles;
    uint32_t slice = blockIdx.x / tiling.column_tiles % tiling.slices;
    tile.group = blockIdx.x / tiling.column_tiles / tiling.slices;
    uint32_t channel =
        (column_tile * tiling.lanes + threadIdx.x % tiling.lanes) * tiling.format.width;
    bool inside = channel < tiling.channels;
    tile.channel = inside ? channel : 0;
    tile.partial = (tile.group * tiling.channels + tile.channel) * tiling.slices + slice;
    tile.is_leader = inside && threadIdx.x < tiling.lanes;

    uint32_t top = slice * tiling.band_rows;
    uint32_t down = threadIdx.x / tiling.lanes;
    uint32_t distance = tiling.slices * tiling.band_rows;
    uint32_t whole_bands = (tiling.rows - top) / distance;
    uint32_t last_rows = Min::combine((tiling.rows - top) % distance, tiling.band_rows);
    tile.count = inside && down < tiling.band_rows ? whole_bands + (down < last_rows) : 0;
    tile.block_rows = whole_bands * tiling.band_rows + last_rows;

    bool is_forward = sweep == SWEEP_FORWARD;
    tile.block_first = tile.group * tiling.rows + (is_forward ? top : tiling.rows - 1 - top);
    tile.first = is_forward ? tile.block_first + down : tile.block_first - down;
    tile.step = is_forward ? distance : 0 - distance;
    return tile;
}

DEVICE uint32_t tile_row(const Tile &tile, uint32_t i)
{
    return tile.first + i * tile.step;
}

/* The element index of the thread's vector in a row. */
DEVICE uint32_t tile_index(const Tiling &tiling, const Tile &tile, uint32_t row)
{
    return row * tiling.channels + tile.channel;
}

/* Calls use(row, fetch(row)) for each of the thread's rows, in order. With only one load in flight
 * per thread, an SM would be bound by memory latency, not bandwidth. The rows shift down a register
 * array, so that `use` is compiled once; if it IS_SHORT, the loop is unrolled and nothing moves. */
template <bool IS_SHORT = false, uint32_t ROWS = PREFETCH_ROWS, typename Fetch, typename Use>
DEVICE void tile_visit(const Tile &tile, Fetch fetch, Use use)
{
    for (uint32_t left = tile.count, row = tile.first; left;) {
        decltype(fetch(row)) fetched[ROWS] = {};
        UNROLLED
        for (uint32_t i = 0; i < ROWS; i++)
            if (i < left)
                fetched[i] = fetch(row + i * tile.step);
#pragma unroll(IS_SHORT ? ROWS : 1)
        for (uint32_t ready = ROWS; ready && left; ready--, left--, row += tile.step) {
            use(row, fetched[0]);
            UNROLLED
            for (uint32_t i = 1; i < ROWS; i++)
                fetched[i - 1] = fetched[i];
        }
    }
}

/* An all-reduce over the block's threads that have this one's channels. One thread adds up each
 * channel, so a whole vector takes two barriers and there are no bank conflicts. */
template <int W> DEVICE Vec<W> tile_sum(const Tiling &tiling, Vec<W> values)
{
    __shared__ Vec<W> terms[BLOCK_THREADS];
    __shared__ Vec<W> totals[WARP_THREADS];
    terms[threadIdx.x] = values;
    __syncthreads();
    uint32_t lane = threadIdx.x / W;
    if (lane < tiling.lanes) {
        float total = 0;
        for (uint32_t down = 0; down < tiling.band_rows; down++)
            total += terms[down * tiling.lanes + lane].at[threadIdx.x % W];
        totals[lane].at[threadIdx.x % W] = total;
    }
    __syncthreads();
    return totals[threadIdx.x % tiling.lanes];
}

DEVICE size_t partial_index(const Tiling &tiling, int sum, uint32_t group, uint32_t channel)
{
    return (((size_t)sum * tiling.groups + group) * tiling.channels + channel) * tiling.slices;
}

DEVICE void partial_store(double *partials, const Tiling &tiling, const Tile &tile, int sum,
                          int element, double value)
{
    if (tile.is_leader)
        partials[partial_index(tiling, sum, 0, element) + tile.partial] = value;
}

/* The first stage of a plain sum. All threads of the block call it. */
template <int W>
DEVICE void partial_sum(double *partials, const Tiling &tiling, const Tile &tile, int sum,
                        Vec<W> values)
{
    values = tile_sum(tiling, values);
    for (int i = 0; i < W; i++)
        partial_store(partials, tiling, tile, sum, i, values.at[i]);
}

/* Adds up each of SUMS runs of `count` values that start `distance` apart, with many loads in
 * flight. All threads of a warp call it. */
template <int SUMS>
DEVICE Vec<SUMS, double> warp_totals(const double *values, uint32_t count, size_t distance = 0)
{
    constexpr uint32_t LOADS = 9; /* one round, on a GPU of up to 144 SMs */
    Vec<SUMS, double> totals = {};
    for (uint32_t first = lane_index(); first < count; first += LOADS * WARP_THREADS) {
        double terms[SUMS][LOADS] = {};
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            for (int sum = 0; sum < SUMS; sum++)
                if (first + i * WARP_THREADS < count)
                    terms[sum][i] = values[sum * distance + (first + i * WARP_THREADS)];
        UNROLLED
        for (uint32_t i = 0; i < LOADS; i++)
            for (int sum = 0; sum < SUMS; sum++)
                totals.at[sum] += terms[sum][i];
    }
    for (int sum = 0; sum < SUMS; sum++)
        totals.at[sum] = reduce<Sum, WARP_THREADS>(totals.at[sum]);
    return totals;
}

DEVICE double warp_total(const double *values, uint32_t count)
{
    return warp_totals<1>(values, count).at[0];
}

/* The second stage of the first SUMS sums, for the channel at the warp's index. */
template <int SUMS>
DEVICE Vec<SUMS, double> partial_totals(const double *partials, const Tiling &tiling,
                                        uint32_t group)
{
    return warp_totals<SUMS>(partials + partial_index(tiling, 0, group, warp_index()),
                             tiling.slices, partial_index(tiling, 1, 0, 0));
}
