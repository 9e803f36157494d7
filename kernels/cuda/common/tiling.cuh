/* The kernels' side of tiling.h. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/common/tiling.h"

/* A PACKED_KERNEL with the registers for FETCHED_ROWS: 128, so two blocks share a processor. */
#define TILED_KERNEL(name, Arguments) PACKED_FORMS(name, Arguments, 2, 2)

/* A thread's share. Rows are counted from the start of the tensor. */
struct Tile {
    uint32_t group;
    uint32_t slice;
    uint32_t channel; /* the first of its pack */
    uint32_t top;     /* of the block's slice */
    uint32_t first;
    uint32_t end;
    uint32_t step;
    bool leads; /* whether it stores its pack's partial sums */
};

/* A thread past the last channel or the last whole row gets no rows, but a channel that it may
 * read. */
DEVICE Tile tile_of_thread(const Tiling &tiling)
{
    Tile tile;
    uint32_t strip = blockIdx.x % tiling.strips;
    tile.slice = blockIdx.x / tiling.strips % tiling.slices;
    tile.group = blockIdx.x / tiling.strips / tiling.slices;
    uint32_t channel = (strip * tiling.lanes + threadIdx.x % tiling.lanes) * tiling.packing.width;
    bool inside = channel < tiling.channels;
    tile.channel = inside ? channel : 0;
    tile.leads = inside && threadIdx.x < tiling.lanes;

    tile.top = tile.group * tiling.rows + tile.slice * tiling.slice_rows;
    tile.end = Smallest::combine(tile.top + tiling.slice_rows, (tile.group + 1) * tiling.rows);
    tile.step = BLOCK_THREADS / tiling.lanes;
    uint32_t down = threadIdx.x / tiling.lanes;
    tile.first = inside && down < tile.step ? tile.top + down : tile.end;
    return tile;
}

/* Of the thread's pack in a row. */
DEVICE uint32_t tile_index(const Tiling &tiling, const Tile &tile, uint32_t row)
{
    return row * tiling.channels + tile.channel;
}

/* Calls use(row, fetch(row)) for each of the thread's rows, in order. With one row under way for
 * each thread, a processor would wait on the memory's latency and not on its bandwidth. The rows
 * move up in registers, so that `use` is compiled once. */
template <uint32_t ROWS = FETCHED_ROWS, typename Fetch, typename Use>
DEVICE void tile_visit(const Tile &tile, Fetch fetch, Use use)
{
    for (uint32_t row = tile.first; row < tile.end;) {
        decltype(fetch(row)) fetched[ROWS] = {};
        UNROLLED
        for (uint32_t i = 0; i < ROWS; i++)
            if (row + i * tile.step < tile.end)
                fetched[i] = fetch(row + i * tile.step);
        ROLLED
        for (uint32_t left = ROWS; left && row < tile.end; left--, row += tile.step) {
            use(row, fetched[0]);
            UNROLLED
            for (uint32_t i = 1; i < ROWS; i++)
                fetched[i - 1] = fetched[i];
        }
    }
}

/* The sum over the block's threads that have this one's channels. All call, and all get it. A
 * thread adds up each channel, so a whole pack takes two barriers and no read has a conflict. */
template <int W> DEVICE Pack<W> tile_sum(const Tiling &tiling, const Tile &tile, Pack<W> values)
{
    __shared__ Pack<W> terms[BLOCK_THREADS];
    __shared__ Pack<W> totals[WARP_THREADS];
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
                          int in_pack, double value)
{
    if (tile.leads)
        partials[partial_index(tiling, sum, tile.group, tile.channel + in_pack) + tile.slice] =
            value;
}

/* The first stage of a plain sum. All threads of the block call it. */
template <int W>
DEVICE void partial_sum(double *partials, const Tiling &tiling, const Tile &tile, int sum,
                        Pack<W> values)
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
