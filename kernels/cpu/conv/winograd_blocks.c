#include "kernels/cpu/conv/winograd.h"

/* The hardware prefetcher cannot follow the order in which tiles touch an image. */
enum { PIXELS_AHEAD = 8 };

INLINE void corner_advance(TileCorner *corner, const Winograd *plan)
{
    corner->column += plan->side;
    if (corner->column < plan->loop.out.width)
        return;
    corner->column = plan->origin[1];
    corner->row += plan->side;
    if (corner->row >= plan->loop.out.height)
        *corner = (TileCorner){corner->sample + 1, plan->origin[0], plan->origin[1]};
}

/* A bit for each point that serves only outputs outside the image. */
INLINE uint64_t unused_points(TileCorner corner, const Winograd *plan)
{
    const Image *out = &plan->loop.out;
    const uint64_t top = (1 << TILE_SIDE) - 1;
    const uint64_t left = ((UINT64_C(1) << TILE_POINTS) - 1) / top;
    return (corner.row < 0 ? top : 0) | (corner.column < 0 ? left : 0) |
           (corner.row + plan->side > out->height ? top << (TILE_POINTS - TILE_SIDE) : 0) |
           (corner.column + plan->side > out->width ? left << (TILE_SIDE - 1) : 0);
}

WinogradBlock block_at(const Winograd *plan, int64_t index)
{
    const Image *out = &plan->loop.out;
    Range tiles = range_part(plan->tiles, plan->blocks, index);
    int64_t down = divide_up(out->height, plan->side);
    int64_t across = divide_up(out->width, plan->side);
    TileCorner corner = {tiles.first / across / down,
                         plan->origin[0] + tiles.first / across % down * plan->side,
                         plan->origin[1] + tiles.first % across * plan->side};
    WinogradBlock block = {.first = corner, .tiles = tiles.count};
    for (int point = 0; point < TILE_POINTS; point++)
        block.rows[point] = tiles.count;
    for (int64_t t = 0; t < tiles.count; t++, corner_advance(&corner, plan))
        for (uint64_t unused = unused_points(corner, plan); unused; unused &= unused - 1)
            block.rows[__builtin_ctzll(unused)]--;
    return block;
}

/* Points the cells at the image's pixels, and those that hang over its edges at `outside`. */
INLINE void point_at_pixels(TileCells *cells, const Image *image, TileCorner corner, int side,
                            void *outside)
{
    const int64_t element = cells->bf16 ? 2 : 4;
    const int64_t across = image->channels * element;
    uintptr_t row = (uintptr_t)image->data +
                    image_offset(image, corner.sample, corner.row, corner.column) * element;
    UNROLL
    for (int i = 0; i < side; i++, row += image->width * across) {
        bool inside = (uint64_t)(corner.row + i) < (uint64_t)image->height;
        UNROLL
        for (int j = 0; j < side; j++)
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array
            cells->cell[i * side + j] = inside ? (void *)(row + j * across) : outside;
    }
    if (corner.column >= 0 && corner.column + side <= image->width)
        return;
    for (int j = 0; j < side; j++) {
        if ((uint64_t)(corner.column + j) < (uint64_t)image->width)
            continue;
        UNROLL
        for (int i = 0; i < side; i++)
            cells->cell[i * side + j] = outside;
    }
}

/* An unused point goes to the row that the next tile will overwrite, and whatever comes from there
 * reaches only ignored outputs. */
void block_move(const Winograd *plan, Transform transform, const WinogradBlock *block, Range bands)
{
    bool input = transform == FROM_INPUT;
    const Image image = input ? plan->loop.in : plan->loop.out;
    const Planes planes = input ? plan->inputs : plan->outputs;
    TileCells pixels = {.ahead = PIXELS_AHEAD * image.channels,
                        .bf16 = plan->loop.bf16,
                        .side = input ? TILE_SIDE : plan->side};
    TileCells points = planes_cells(planes);
    points.ahead = plan->keeps_weight ? 0 : planes.width;
    float *outside = transform == TO_OUTPUT ? plan->ignored : plan->zeros;
    TileCorner corner = block->first;
    for (int64_t t = 0; t < block->tiles; t++, corner_advance(&corner, plan)) {
        TileCorner padded = {corner.sample, corner.row - plan->padding[0],
                             corner.column - plan->padding[1]};
        if (input)
            point_at_pixels(&pixels, &image, padded, TILE_SIDE, outside);
        else if (plan->side == 4)
            point_at_pixels(&pixels, &image, corner, 4, outside);
        else
            point_at_pixels(&pixels, &image, corner, 2, outside);
        for (int64_t i = 0; i < bands.count; i++) {
            Range channels = band_at(input ? plan->in : plan->out, bands.first + i);
            pixels.at = channels.first;
            points.at = i * TILE_POINTS * planes.plane_floats + t * planes.width;
            if (transform == TO_OUTPUT)
                tile_transform(transform, &pixels, &points, channels.count);
            else
                tile_transform(transform, &points, &pixels, channels.count);
        }
        for (uint64_t unused = unused_points(corner, plan); unused; unused &= unused - 1) {
            void **cell = &points.cell[__builtin_ctzll(unused)];
            *cell = (float *)*cell - planes.width;
        }
    }
}
