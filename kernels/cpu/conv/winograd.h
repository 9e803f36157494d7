/* How a convolution is cut up for Winograd's method. Its tiles go in blocks, and its channels
 * in bands. winograd_blocks.c moves a block between an image and the matrices of its points. */
#pragma once

#include "kernels/cpu/conv/winograd_tiles.h"
#include "kernels/cpu/conv_loop.h"
#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/simd/partial_sums.h"
#include "kernels/cpu/simd/prefetch.h"

/* Sets of one matrix for each point. Each row has room for a band of channels. */
typedef struct Planes {
    float *data;
    int64_t width, plane_floats;
    int side; /* of the square of points */
} Planes;

/* The points that meet in one GEMM, each as an index into its tensor's square. */
typedef struct PointProduct {
    uint8_t input, weight, output;
    bool is_first; /* to reach its point of the result */
} PointProduct;

/* The channels of an image, in bands of nearly equal width. */
typedef struct Bands {
    int64_t channels, width, count;
} Bands;

/* The input gradient is the convolution of dy with the weight flipped. */
typedef struct Winograd {
    ConvLoop loop;
    Tiling tiling;
    int taps, side; /* of the whole window, and of a tile's outputs along an axis */
    int product_count;
    PointProduct products[MAX_TILE_CELLS];
    int64_t padding[2];
    int64_t origin[2]; /* of the first tile's outputs: 0 or -1 */
    int64_t tiles, blocks;
    Bands in, out;
    bool is_wgrad;
    bool keeps_weight; /* whole, in its points; else one part of it is there at a time */
    Planes weights;    /* [in band, out band], or the transpose for dw */
    PartialSums dw;    /* by slices of the blocks */
    Grid grid;         /* of blocks, or for dw of input bands, by output bands */
    /* A thread's own. */
    Range in_bands, out_bands;
    Planes inputs;          /* [tiles, in band], with a set for each band */
    Planes outputs;         /* [tiles, out band] */
    float *zeros, *ignored; /* stand in for the pixels outside an image */
    float *transposed;      /* a part of w, as [taps, in band, out band] */
    TypedPointer sums;      /* its slice of dw */
} Winograd;

/* The first output of a tile, perhaps outside the image. */
typedef struct TileCorner {
    int64_t sample, row, column;
} TileCorner;

/* Consecutive tiles. A point's matrix has rows only for those that need the point. */
typedef struct WinogradBlock {
    TileCorner first;
    int64_t tiles;
    int64_t rows[MAX_TILE_CELLS]; /* by the point of the output */
} WinogradBlock;

/* The GEMMs of one part of the weight, in the first set of each tensor. Whole vectors and up to
 * SPARE_ROWS more rows are written. */
typedef struct PointGemms {
    Planes inputs, weights, outputs;
    const WinogradBlock *block;
    int64_t in_channels, out_channels;
    bool add;
    Prefetch *prefetch;
} PointGemms;

enum { SPARE_ROWS = 3 };

static inline Range band_at(Bands bands, int64_t index)
{
    return (Range){index * bands.width, smaller(bands.width, bands.channels - index * bands.width)};
}

static inline Matrix planes_matrix(Planes planes, int point)
{
    return (Matrix){planes.data + point * planes.plane_floats, planes.width};
}

static inline Planes planes_from(Planes planes, int64_t set)
{
    planes.data += set * planes.side * planes.side * planes.plane_floats;
    return planes;
}

/* The first row of each matrix. */
static inline TileCells planes_cells(Planes planes)
{
    TileCells cells = {.side = planes.side};
    for (int point = 0; point < planes.side * planes.side; point++)
        cells.cell[point] = planes_matrix(planes, point).data;
    return cells;
}

#define block_at PER_ISA(winograd_block_at)
#define block_move PER_ISA(winograd_block_move)
#define points_pair PER_ISA(winograd_points_pair)
#define points_multiply PER_ISA(winograd_points_multiply)

WinogradBlock block_at(const Winograd *plan, int64_t index);

/* FROM_INPUT fills plan->inputs; FROM_OUTPUT and TO_OUTPUT take one band of plan->outputs. */
void block_move(const Winograd *plan, Transform transform, const WinogradBlock *block, Range bands);

/* Lists plan->products. */
void points_pair(Winograd *plan);

/* outputs = inputs times weights, or for dw: weights = transposed outputs times inputs. */
void points_multiply(const Winograd *plan, const PointGemms *gemms);
