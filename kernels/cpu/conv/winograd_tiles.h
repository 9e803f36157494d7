/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5). Each makes a tile of outputs y from a
 * 6x6 tile of inputs x and a weight w with 36 multiplications, in place of 144 or 100:
 *
 *     y = A' [(G w G') * (B' x B)] A            dw = G' [(A dy A') * (B' x B)] G
 *
 * The first of the six points along an axis serves only the first output, and the last only the
 * last. Each lane is a channel.
 *
 * At stride 2, an axis of a 3x3 window has two phases. The outer taps meet every other input, by
 * F(4, 2) on the last five points. The middle tap meets the inputs between, on the first four of
 * those, so that both phases share one transform of y. That is 81 multiplications for 144. */
#pragma once

#include "kernels/cpu/simd/target.h"

enum {
    TILE_SIDE = 6,
    PHASE_POINTS = 5, /* of the first phase; those of the second follow */
    MAX_TILE_CELLS = 9 * 9,
};

typedef enum Tiling { TILING_3X3, TILING_5X5, TILING_STRIDED, TILING_STRIDED_DGRAD } Tiling;
typedef enum TileTensor { TILE_INPUT, TILE_WEIGHT, TILE_OUTPUT } TileTensor;

/* Along an axis. */
typedef struct TileSize {
    int cells, points, phases;
} TileSize;

INLINE TileSize tile_size(Tiling tiling, TileTensor tensor)
{
    static const TileSize sizes[][3] = {
        [TILING_3X3] = {{6, 6, 1}, {3, 6, 1}, {4, 6, 1}},
        [TILING_5X5] = {{6, 6, 1}, {5, 6, 1}, {2, 6, 1}},
        [TILING_STRIDED] = {{9, 9, 2}, {3, 6, 2}, {4, 5, 1}},
        [TILING_STRIDED_DGRAD] = {{5, 5, 1}, {3, 6, 2}, {8, 9, 2}},
    };
    return sizes[tiling][tensor];
}

INLINE bool tiling_is_strided(Tiling tiling)
{
    return tiling == TILING_STRIDED || tiling == TILING_STRIDED_DGRAD;
}

/* A square of cells, row by row. Each is a run of channels that starts `at` elements past its
 * address. */
typedef struct TileCells {
    void *cell[MAX_TILE_CELLS];
    int side;
    int64_t at;
    int64_t ahead; /* if not 0, what lies this many elements further on is prefetched */
    bool bf16;
    bool add; /* to what a tensor's cells hold */
} TileCells;

/* From a tensor's cells to its points, or back. */
typedef enum Transform { FROM_INPUT, FROM_WEIGHT, FROM_OUTPUT, TO_WEIGHT, TO_OUTPUT } Transform;

#define tile_transform PER_ISA(tile_transform)
/* Points are f32, and are filled up to whole vectors. */
void tile_transform(Tiling tiling, Transform transform, const TileCells *to, const TileCells *from,
                    int64_t channels);
