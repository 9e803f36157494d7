#include "kernels/cuda/common/tiling.h"

enum {
    MOST_BLOCKS = 512,              /* two rounds of two on each processor of the largest GPUs */
    ENOUGH_BLOCKS = 128,            /* about one on each */
    WHOLE_STEPS = 2 * FETCHED_ROWS, /* a group of no more is one slice */
};

/* Rows per thread: enough to pay for the block's reduction, unless processors would then idle. */
static int64_t choose_steps(int64_t group_steps, int64_t blocks_per_slice)
{
    if (group_steps <= WHOLE_STEPS)
        return group_steps;
    int64_t fewest = smaller(FETCHED_ROWS, group_steps * blocks_per_slice / ENOUGH_BLOCKS);
    return larger(fewest, divide_up(group_steps, larger(1, MOST_BLOCKS / blocks_per_slice)));
}

Tiling tiling_choose(int64_t groups, Shape shape)
{
    int64_t channels = shape_columns(shape);
    Tiling tiling = {.groups = groups,
                     .rows = shape_rows(shape) / groups,
                     .channels = channels,
                     .packing = packing_choose(shape.type, channels)};
    int64_t packs = channels / tiling.packing.width;
    tiling.strips = divide_up(packs, WARP_THREADS);
    tiling.lanes = divide_up(packs, tiling.strips);

    int64_t step_rows = BLOCK_THREADS / tiling.lanes;
    tiling.slice_rows =
        step_rows * choose_steps(divide_up(tiling.rows, step_rows), groups * tiling.strips);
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
