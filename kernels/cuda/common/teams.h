/* How kernels that reduce along rows cut a [rows, columns] tensor: a team of threads takes a row.
 * It is a warp, or a whole block if the row is long. */
#pragma once

#include "kernels/cuda/common/launch.h"

typedef struct Teams {
    uint32_t rows;
    uint32_t columns;
    uint32_t threads; /* of each */
    VectorFormat packing;
} Teams;

static inline Teams teams_choose(Shape shape)
{
    Teams teams = {(uint32_t)shape_rows(shape), (uint32_t)shape_columns(shape), WARP_THREADS,
                   packing_choose(shape.type, shape_columns(shape))};
    if (teams.columns / teams.packing.width > BLOCK_THREADS / 2)
        teams.threads = BLOCK_THREADS;
    return teams;
}

static inline int64_t teams_blocks(Teams teams)
{
    return divide_up(teams.rows, BLOCK_THREADS / teams.threads);
}
