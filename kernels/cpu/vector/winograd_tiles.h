/* The transforms of Winograd's F(2x2, 3x3), which makes a 2x2 tile of outputs y from a 4x4 tile of
 * inputs x and a filter w with 16 multiplications in place of 36:
 *
 *     y = A' [(G w G') * (B' x B)] A            dw = G' [(A dy A') * (B' x B)] G
 *
 * Their factors are 0, 1 and 1/2, so the error stays near that of a direct convolution. Each lane
 * is a channel. */
#pragma once

#include "kernels/cpu/vector/vector.h"

enum { TILE_OUTPUTS = 2, TILE_TAPS = 3, TILE_SIDE = 4, TILE_POINTS = TILE_SIDE * TILE_SIDE };

/* A row or column of a tile. Those of y and w leave the end unused. */
typedef struct Strip {
    Vector at[TILE_SIDE];
} Strip;

typedef struct Tile {
    Strip row[TILE_SIDE];
} Tile;

/* B' */
INLINE Strip from_input(Strip x)
{
    return (Strip){{x.at[0] - x.at[2], x.at[1] + x.at[2], x.at[2] - x.at[1], x.at[3] - x.at[1]}};
}

/* G */
INLINE Strip from_filter(Strip w)
{
    Vector ends = w.at[0] + w.at[2];
    return (Strip){{w.at[0], (ends + w.at[1]) * 0.5F, (ends - w.at[1]) * 0.5F, w.at[2]}};
}

/* G' */
INLINE Strip to_filter(Strip m)
{
    Vector middle = (m.at[1] + m.at[2]) * 0.5F;
    return (Strip){{m.at[0] + middle, (m.at[1] - m.at[2]) * 0.5F, middle + m.at[3]}};
}

/* A */
INLINE Strip from_output(Strip y)
{
    return (Strip){{y.at[0], y.at[0] + y.at[1], y.at[0] - y.at[1], y.at[1]}};
}

/* A' */
INLINE Strip to_output(Strip m)
{
    return (Strip){{m.at[0] + (m.at[1] + m.at[2]), (m.at[1] - m.at[2]) + m.at[3]}};
}

/* Along the rows, then down the columns. The compiler drops whatever goes unused. */
INLINE void tile_transform(Tile *tile, Strip (*transform)(Strip))
{
    UNROLL
    for (int i = 0; i < TILE_SIDE; i++)
        tile->row[i] = transform(tile->row[i]);
    UNROLL
    for (int j = 0; j < TILE_SIDE; j++) {
        Strip column;
        UNROLL
        for (int i = 0; i < TILE_SIDE; i++)
            column.at[i] = tile->row[i].at[j];
        column = transform(column);
        UNROLL
        for (int i = 0; i < TILE_SIDE; i++)
            tile->row[i].at[j] = column.at[i];
    }
}

/* A square of cells that lie at even distances. */
typedef struct Grid {
    float *data;
    int64_t down, across;
} Grid;

INLINE void tile_load(Tile *tile, Grid grid, int side, int64_t left)
{
    *tile = (Tile){0};
    UNROLL
    for (int i = 0; i < side * side; i++)
        tile->row[i / side].at[i % side] =
            vector_load(grid.data + i / side * grid.down + i % side * grid.across, left);
}

INLINE void tile_store(Grid grid, const Tile *tile, int side, int64_t left)
{
    UNROLL
    for (int i = 0; i < side * side; i++)
        vector_store(grid.data + i / side * grid.down + i % side * grid.across,
                     tile->row[i / side].at[i % side], left);
}
