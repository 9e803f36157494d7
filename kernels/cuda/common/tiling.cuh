/* The device side of tiling.h. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/common/tiling.h"

/* A VECTOR_KERNEL with room for PREFETCH_ROWS rows: 128 registers, or two blocks per SM. */
#define TILED_KERNEL(name, Arguments) VECTOR_VARIANTS(name, Arguments, 2, 2)

/* A thread's share. Rows are counted from the start of the tensor. */
struct Tile {
    uint32_t group;
    uint32_t slice;
    uint32_t channel; /* the first of its vector */
    uint32_t top;     /* of the block's slice */
    uint32_t first;
    uint32_t end;
    uint32_t step;
    bool is_leader; /* stores its vector's partial sums */
};

/* A thread past the last channel or the last whole row gets no rows, but a channel that it may
 * read. */
DEVICE Tile tile_of_thread(const Tiling &tiling)
{
    Tile tile;
    uint32_t column_tile = blockIdx.x % tiling.column_tiles;
    tile.slice = blockIdx.x / tiling.column_tiles % tiling.slices;
    tile.group = blockIdx.x / tiling.column_tiles / tiling.slices;
    uint32_t channel =
        (column_tile * tiling.lanes + threadIdx.x % tiling.lanes) * tiling.format.width;
    bool inside = channel < tiling.channels;
    tile.channel = inside ? channel : 0;
    tile.is_leader = inside && threadIdx.x < tiling.lanes;

    tile.top = tile.group * tiling.rows + tile.slice * tiling.slice_rows;
    tile.end = Min::combine(tile.top + tiling.slice_rows, (tile.group + 1) * tiling.rows);
    tile.step = BLOCK_THREADS / tiling.lanes;
    uint32_t down = threadIdx.x / tiling.lanes;
    tile.first = inside && down < tile.step ? tile.top + down : tile.end;
    return tile;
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
    for (uint32_t row = tile.first; row < tile.end;) {
        decltype(fetch(row)) fetched[ROWS] = {};
        UNROLLED
        for (uint32_t i = 0; i < ROWS; i++)
            if (row + i * tile.step < tile.end)
                fetched[i] = fetch(row + i * tile.step);
#pragma unroll(IS_SHORT ? ROWS : 1)
        for (uint32_t left = ROWS; left && row < tile.end; left--, row += tile.step) {
            use(row, fetched[0]);
            UNROLLED
            for (uint32_t i = 1; i < ROWS; i++)
                fetched[i - 1] = fetched[i];
        }
    }
}

/* An all-reduce over the block's threads that have this one's channels. One thread adds up each
 * channel, so a whole vector takes two barriers and there are no bank conflicts. */
template <int W> DEVICE Vec<W> tile_sum(const Tiling &tiling, const Tile &tile, Vec<W> values)
{
    __shared__ Vec<W> terms[BLOCK_THREADS];
    __shared__ Vec<W> totals[WARP_THREADS];
    terms[threadIdx.x] = values;
    __syncthreads();
    uint32_t lane = threadIdx.x / W;
    if (lane < tiling.lanes) {
        float total = 0;
        for (uint32_t down = 0; down < tile.step; down++)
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
        partials[partial_index(tiling, sum, tile.group, tile.channel + element) + tile.slice] =
            value;
}

/* The first stage of a plain sum. All threads of the block call it. */
template <int W>
DEVICE void partial_sum(double *partials, const Tiling &tiling, const Tile &tile, int sum,
                        Vec<W> values)
{
    values = tile_sum(tiling, tile, values);
    for (int i = 0; i < W; i++)
        partial_store(partials, tiling, tile, sum, i, values.at[i]);
}

/* All threads of a warp call it. */
DEVICE double warp_total(const double *values, uint32_t count)
{
    double total = 0;
    for (uint32_t i = lane_index(); i < count; i += WARP_THREADS)
        total += values[i];
    return reduce<Sum, WARP_THREADS>(total);
}

/* The second stage, for the channel at the warp's index. */
DEVICE double partial_total(const double *partials, const Tiling &tiling, int sum, uint32_t group)
{
    return warp_total(partials + partial_index(tiling, sum, group, warp_index()), tiling.slices);
}
