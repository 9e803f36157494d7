/* The kernels' side of tiling.h. */
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/tiling.h"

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

/* A thread past the last channel gets no rows, but a channel that it may read. */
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
    tile.first = inside ? tile.top + threadIdx.x / tiling.lanes : tile.end;
    tile.step = BLOCK_THREADS / tiling.lanes;
    return tile;
}

/* The sum over the block's threads that have this one's channels. */
template <int W> DEVICE Pack<W> tile_sum(const Tiling &tiling, Pack<W> values)
{
    for (int i = 0; i < W; i++)
        values.at[i] = reduce<Sum, BLOCK_THREADS>(values.at[i], tiling.lanes);
    return values;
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
    values = tile_sum(tiling, values);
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
