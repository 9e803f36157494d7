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

/* Along an axis, a bit for each point that serves only outputs outside the image. */
INLINE unsigned unused_along(int64_t corner, int64_t length, const Winograd *plan)
{
    int last = (tiling_is_strided(plan->tiling) ? PHASE_POINTS : TILE_SIDE) - 1;
    return (corner < 0) | (unsigned)(corner + plan->side > length) << last;
}

/* Lists those of a tile's square of points, and gives their count. */
INLINE int list_unused(uint8_t points[], int side, TileCorner corner, const Winograd *plan)
{
    const unsigned rows = unused_along(corner.row, plan->loop.out.height, plan);
    const unsigned columns = unused_along(corner.column, plan->loop.out.width, plan);
    int count = 0;
    for (int i = 0; (rows || columns) && i < side; i++)
        for (unsigned bits = rows >> i & 1 ? (1U << side) - 1 : columns; bits; bits &= bits - 1)
            points[count++] = i * side + __builtin_ctz(bits);
    return count;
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
    const int side = plan->outputs.side;
    for (int point = 0; point < side * side; point++)
        block.rows[point] = tiles.count;
    uint8_t unused[MAX_TILE_CELLS];
    for (int64_t t = 0; t < tiles.count; t++, corner_advance(&corner, plan))
        for (int i = list_unused(unused, side, corner, plan); i-- > 0;)
            block.rows[unused[i]]--;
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

/* The usual sides get code of their own. */
static void point_at_tile(TileCells *cells, const Image *image, TileCorner corner, void *outside)
{
    if (cells->side == TILE_SIDE)
        point_at_pixels(cells, image, corner, TILE_SIDE, outside);
    else if (cells->side == 4)
        point_at_pixels(cells, image, corner, 4, outside);
    else if (cells->side == 2)
        point_at_pixels(cells, image, corner, 2, outside);
    else
        point_at_pixels(cells, image, corner, cells->side, outside);
}

/* Along an axis, the first input of the tile that starts at an output. */
INLINE int64_t first_input(int64_t output, int axis, const Winograd *plan)
{
    if (tiling_is_strided(plan->tiling))
        output = plan->loop.is_dgrad ? output / 2 : output * 2;
    return output - plan->padding[axis];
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
                        .add = plan->loop.adds,
                        .side = tile_size(plan->tiling, input ? TILE_INPUT : TILE_OUTPUT).cells};
    TileCells points = planes_cells(planes);
    float *outside = transform == TO_OUTPUT ? plan->ignored : plan->zeros;
    TileCorner corner = block->first;
    uint8_t unused[MAX_TILE_CELLS];
    for (int64_t t = 0; t < block->tiles; t++, corner_advance(&corner, plan)) {
        const TileCorner padded = {corner.sample, first_input(corner.row, 0, plan),
                                   first_input(corner.column, 1, plan)};
        point_at_tile(&pixels, &image, input ? padded : corner, outside);
        for (int64_t i = 0; i < bands.count; i++) {
            Range channels = band_at(input ? plan->in : plan->out, bands.first + i);
            pixels.at = channels.first;
            points.at = planes_from(planes, i).data - planes.data + t * planes.width;
            if (transform == TO_OUTPUT)
                tile_transform(plan->tiling, transform, &pixels, &points, channels.count);
            else
                tile_transform(plan->tiling, transform, &points, &pixels, channels.count);
        }
        for (int i = list_unused(unused, planes.side, corner, plan); i-- > 0;)
            points.cell[unused[i]] = (float *)points.cell[unused[i]] - planes.width;
    }
}
