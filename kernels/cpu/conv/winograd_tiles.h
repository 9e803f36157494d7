/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5). Each makes a tile of outputs y from a
 * 6x6 tile of inputs x and a weight w with 36 multiplications, in place of 144 or 100:
 *
 *     y = A' [(G w G') * (B' x B)] A            dw = G' [(A dy A') * (B' x B)] G
 *
 * The first of the six points along an axis serves only the first output, and the last only the
 * last. Each lane is a channel. */
#pragma once

#include "kernels/cpu/simd/target.h"

enum { TILE_SIDE = 6, TILE_POINTS = TILE_SIDE * TILE_SIDE };

/* Along an axis, for a window of that size. */
INLINE int tile_outputs(int window)
{
    return TILE_SIDE + 1 - window;
}

/* A square of cells, row by row. Each is a run of channels that starts `at` elements past its
 * address. */
typedef struct TileCells {
    void *cell[TILE_POINTS];
    int side;
    int64_t at;
    int64_t ahead; /* if not 0, what lies this many elements further on is prefetched */
    bool bf16;
    bool add; /* TO_WEIGHT adds to what f32 cells hold */
} TileCells;

/* From a tensor's cells to the 36 points, or back. */
typedef enum Transform { FROM_INPUT, FROM_WEIGHT, FROM_OUTPUT, TO_WEIGHT, TO_OUTPUT } Transform;

#define tile_transform PER_ISA(tile_transform)
/* Points are f32, and are filled up to whole vectors. */
void tile_transform(Transform transform, const TileCells *to, const TileCells *from,
                    int64_t channels);
