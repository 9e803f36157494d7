/* How kernels that work per channel cut a [groups, rows, channels] tensor into blocks.
 *
 * A block takes a slice of one group's rows, and a column tile of `lanes` vectors. Each thread
 * keeps one vector of channels and steps down the slice. A sum over rows has two stages: each block
 * stores a partial sum, then a warp per channel adds those. Only the shape decides the tiling, and
 * so the bits. */
#pragma once

#include "kernels/cuda/common/launch.h"

/* A thread issues the loads of this many rows before it uses the first. */
enum { PREFETCH_ROWS = 4 };

typedef struct Tiling {
    uint32_t groups;
    uint32_t rows; /* of a group */
    uint32_t channels;
    VectorFormat format;
    uint32_t lanes; /* up to a warp */
    uint32_t column_tiles;
    uint32_t slices; /* of a group; none is empty */
    uint32_t slice_rows;
} Tiling;

Tiling tiling_choose(int64_t groups, Shape shape);

/* The partial results of `sums` sums: doubles, as [sums, groups, channels, slices]. */
size_t tiling_partial_bytes(Tiling tiling, int sums);
