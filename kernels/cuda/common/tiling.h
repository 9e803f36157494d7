/* How kernels that work per channel cut a [groups, rows, channels] tensor into blocks.
 *
 * A block takes a slice of one group's rows, and a strip of `lanes` packs. Each thread keeps one
 * pack of channels and steps down the slice. A sum over rows has two stages: each block stores a
 * partial sum, then a warp per channel adds those. Only the shape decides the cut, and so
 * the bits. */
#pragma once

#include "kernels/cuda/common/launch.h"

/* A thread asks for this many of its rows before it uses the first. */
enum { FETCHED_ROWS = 4 };

typedef struct Tiling {
    uint32_t groups;
    uint32_t rows; /* of a group */
    uint32_t channels;
    VectorFormat packing;
    uint32_t lanes; /* up to a warp */
    uint32_t strips;
    uint32_t slices; /* of a group; none is empty */
    uint32_t slice_rows;
} Tiling;

Tiling tiling_choose(int64_t groups, Shape shape);

/* For the second stage. */
int64_t tiling_channel_blocks(Tiling tiling);

/* The partial results of `sums` sums: doubles, as [sums, groups, channels, slices]. */
size_t tiling_partial_bytes(Tiling tiling, int sums);
