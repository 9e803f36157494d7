/* How kernels that work per channel cut a [groups, rows, channels] tensor into blocks.
 *
 * A block takes a column tile of `lanes` vectors, and a slice of one group's rows: every `slices`th
 * band of them. Each thread keeps one vector of channels and one row of each band. So the grid,
 * which is one wave, sweeps memory from one end to the other. A sum over rows has two stages: each
 * block stores a partial sum, then a warp per channel adds those. Only the shape and the GPU's
 * model decide the tiling, and so the bits. */
#pragma once

#include "kernels/cuda/common/launch.h"

/* A thread issues the loads of this many rows before it uses the first. */
enum { PREFETCH_ROWS = 4 };

enum { TILED_BLOCKS_PER_SM = 2 };

typedef struct Tiling {
    uint32_t groups;
    uint32_t rows; /* of a group */
    uint32_t channels;
    VectorFormat format;
    uint32_t lanes; /* up to a warp */
    uint32_t band_rows;
    uint32_t column_tiles;
    uint32_t slices; /* of a group; none is empty */
} Tiling;

/* For a GPU with this many SMs. */
Tiling tiling_choose(int processors, int64_t groups, Shape shape);

/* For one group of rows that each take long, as a convolution's patches do. */
Tiling tiling_choose_heavy(int processors, int blocks_per_sm, int64_t rows, int64_t channels,
                           VectorFormat format);

/* The partial results of `sums` sums: doubles, as [sums, groups, channels, slices]. */
size_t tiling_partial_bytes(Tiling tiling, int sums);
