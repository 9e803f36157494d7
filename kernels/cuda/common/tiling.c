#include "kernels/cuda/common/tiling.h"

enum {
    LEAST_ROWS = 2 * PREFETCH_ROWS,
    FEW_SLICES = 4, /* fill one wave too unevenly, so they get this many waves */
};

static Tiling tile_columns(int64_t groups, int64_t rows, int64_t channels, VectorFormat format)
{
    Tiling tiling = {.groups = groups, .rows = rows, .channels = channels, .format = format};
    int64_t vectors = channels / format.width;
    tiling.column_tiles = divide_up(vectors, WARP_THREADS);
    tiling.lanes = divide_up(vectors, tiling.column_tiles);
    tiling.band_rows = BLOCK_THREADS / tiling.lanes;
    return tiling;
}

/* Each thread gets at least `least_rows`, to pay for the block's start and its reduction, unless
 * half of the SMs would then idle. Other streams can use those. */
static int64_t count_slices(Tiling tiling, int processors, int blocks_per_sm, int64_t least_rows)
{
    int64_t bands = divide_up(tiling.rows, tiling.band_rows);
    int64_t slice_blocks = (int64_t)tiling.groups * tiling.column_tiles;
    int64_t blocks = (int64_t)processors * blocks_per_sm;
    if (blocks / slice_blocks < FEW_SLICES)
        blocks *= FEW_SLICES;
    int64_t thread_rows = larger(smaller(least_rows, 2 * bands * slice_blocks / processors),
                                 divide_up(bands, larger(1, blocks / slice_blocks)));
    return divide_up(bands, thread_rows);
}

Tiling tiling_choose(int processors, int64_t groups, Shape shape)
{
    int64_t channels = shape_columns(shape);
    Tiling tiling = tile_columns(groups, shape_rows(shape) / groups, channels,
                                 vector_format(shape.type, channels));
    bool is_short = tiling.rows <= LEAST_ROWS * tiling.band_rows;
    tiling.slices =
        is_short ? 1 : count_slices(tiling, processors, TILED_BLOCKS_PER_SM, LEAST_ROWS);
    return tiling;
}

Tiling tiling_choose_heavy(int processors, int blocks_per_sm, int64_t rows, int64_t channels,
                           VectorFormat format)
{
    Tiling tiling = tile_columns(1, rows, channels, format);
    tiling.slices = count_slices(tiling, processors, blocks_per_sm, 1);
    return tiling;
}

size_t tiling_partial_bytes(Tiling tiling, int sums)
{
    return sizeof(double) * sums * tiling.groups * tiling.channels * tiling.slices;
}
