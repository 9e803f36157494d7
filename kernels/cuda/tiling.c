#include "kernels/cuda/tiling.h"

enum {
    ENOUGH_BLOCKS = 1024, /* to fill the largest GPUs */
    FEWEST_STEPS = 4,     /* rows per thread, to pay for the block's reduction */
};

Tiling tiling_choose(int64_t groups, Shape shape)
{
    int64_t channels = shape_columns(shape);
    Tiling tiling = {.groups = groups,
                     .rows = shape_rows(shape) / groups,
                     .channels = channels,
                     .packing = packing_choose(shape.type, channels),
                     .lanes = 1};
    int64_t packs = channels / tiling.packing.width;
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

int64_t tiling_channel_blocks(Tiling tiling)
{
    return blocks_for_warps(tiling.channels);
}

size_t tiling_partial_bytes(Tiling tiling, int sums)
{
    return sizeof(double) * sums * tiling.groups * tiling.channels * tiling.slices;
}
