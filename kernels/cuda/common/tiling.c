#include "kernels/cuda/common/tiling.h"

enum {
    MAX_BLOCKS = 512,                /* two waves of two per SM on the largest GPUs */
    ENOUGH_BLOCKS = 128,             /* about one per SM */
    WHOLE_STEPS = 2 * PREFETCH_ROWS, /* a group with no more steps is one slice */
};

/* Rows per thread: enough to pay for the block's reduction, unless SMs would then idle. */
static int64_t choose_steps(int64_t group_steps, int64_t blocks_per_slice)
{
    if (group_steps <= WHOLE_STEPS)
        return group_steps;
    int64_t fewest = smaller(PREFETCH_ROWS, group_steps * blocks_per_slice / ENOUGH_BLOCKS);
    return larger(fewest, divide_up(group_steps, larger(1, MAX_BLOCKS / blocks_per_slice)));
}

Tiling tiling_choose(int64_t groups, Shape shape)
{
    int64_t channels = shape_columns(shape);
    Tiling tiling = {.groups = groups,
                     .rows = shape_rows(shape) / groups,
                     .channels = channels,
                     .format = vector_format(shape.type, channels)};
    int64_t vectors = channels / tiling.format.width;
    tiling.column_tiles = divide_up(vectors, WARP_THREADS);
    tiling.lanes = divide_up(vectors, tiling.column_tiles);

    int64_t step_rows = BLOCK_THREADS / tiling.lanes;
    tiling.slice_rows =
        step_rows * choose_steps(divide_up(tiling.rows, step_rows), groups * tiling.column_tiles);
    tiling.slices = divide_up(tiling.rows, tiling.slice_rows);
    return tiling;
}

size_t tiling_partial_bytes(Tiling tiling, int sums)
{
    return sizeof(double) * sums * tiling.groups * tiling.channels * tiling.slices;
}
