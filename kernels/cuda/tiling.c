#include "kernels/cuda/tiling.h"

enum {
    ENOUGH_BLOCKS = 1024, /* to fill the largest GPUs */
    FEWEST_STEPS = 4,     /* rows per thread, to pay for the block's reduction */
};

Tiling tiling_choose(int64_t groups, int64_t elements, int64_t channels)
{
    Tiling tiling = {.groups = groups,
                     .rows = elements / channels / groups,
                     .channels = channels,
                     .width = pack_width(channels),
                     .lanes = 1};
    int64_t packs = channels / tiling.width;
    while (tiling.lanes < smaller(packs, WARP_THREADS))
        tiling.lanes *= 2;
    tiling.strips = divide_up(packs, tiling.lanes);

    int64_t step_rows = BLOCK_THREADS / tiling.lanes;
    int64_t slices = divide_up(ENOUGH_BLOCKS, groups * tiling.strips);
    int64_t steps = larger(FEWEST_STEPS, divide_up(tiling.rows, slices * step_rows));
    tiling.slice_rows = steps * step_rows;
    tiling.slices = divide_up(tiling.rows, tiling.slice_rows);
    return tiling;
}

int64_t tiling_blocks(Tiling tiling)
{
    return (int64_t)tiling.groups * tiling.slices * tiling.strips;
}

int64_t tiling_channel_blocks(Tiling tiling)
{
    return divide_up(tiling.channels, BLOCK_WARPS);
}

size_t tiling_partial_bytes(Tiling tiling, int sums)
{
    return sizeof(double) * sums * tiling.groups * tiling.channels * tiling.slices;
}
