/* 3x3 convolutions by Winograd's method. A block of tiles is transformed into 16 matrices, one for
 * each point of a tile; 16 products follow, and the results are transformed back while still in
 * cache. The input gradient is the convolution of dy with the filter turned round. */
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/vector/methods.h"
#include "kernels/cpu/vector/winograd_tiles.h"

#include <assert.h>

/* A small block stays in the second cache together with a small filter. A filter that does not fit
 * there is read once for each block, so then the block is large. */
enum { SMALL_BLOCK_TILES = 48, LARGE_BLOCK_TILES = 132, SMALL_FILTER_PAIRS = 128 * 128 };

/* One matrix for each point. */
typedef struct Planes {
    float *data;
    int64_t stride, plane_stride;
} Planes;

typedef struct Winograd {
    Image in, out; /* x and y, or dy and dx for the input gradient */
    float *w;
    int64_t padding[2];
    int64_t tile_rows, tile_columns, tiles, block_tiles;
    int64_t in_width, out_width; /* the channels, in whole vectors */
    Planes inputs, outputs;      /* [block_tiles, width] */
    Planes filters;              /* in panels of [in channels, PANEL]; for dw, [K, in_width] */
    float *transposed;           /* PANEL filters of w, as [3, 3, C, PANEL] */
    int64_t scratch_bytes;
} Winograd;

static Planes planes_new(Scratch *scratch, int64_t rows, int64_t stride)
{
    int64_t plane_stride = odd_lines(rows * stride);
    return (Planes){SCRATCH_NEW(scratch, float, TILE_POINTS *plane_stride), stride, plane_stride};
}

/* Narrow rows spread over the sets as they are. */
static int64_t row_stride(int64_t width)
{
    return width > 64 ? odd_lines(width) : width;
}

INLINE Grid planes_grid(Planes planes, int64_t row, int64_t column)
{
    return (Grid){planes.data + row * planes.stride + column, TILE_SIDE * planes.plane_stride,
                  planes.plane_stride};
}

static Matrix planes_matrix(Planes planes, int point, int64_t row, int64_t column)
{
    return (Matrix){planes_grid(planes, row, column).data + point * planes.plane_stride,
                    planes.stride};
}

static Winograd winograd_of(const Call *call, void *memory)
{
    Sweep sweep = sweep_of(call);
    bool filter_gradient = call->kernel == KERNEL_CONV_FILTER_GRADIENT;
    Winograd plan = {.in = sweep.in, .out = sweep.out, .w = sweep.w};
    for (int i = 0; i < 2; i++)
        plan.padding[i] = -sweep_axis(&sweep, i, 0).in.first;
    plan.tile_rows = divide_up(plan.out.height, TILE_OUTPUTS);
    plan.tile_columns = divide_up(plan.out.width, TILE_OUTPUTS);
    plan.tiles = plan.out.samples * plan.tile_rows * plan.tile_columns;
    plan.block_tiles = plan.in.channels * plan.out.channels <= SMALL_FILTER_PAIRS
                           ? SMALL_BLOCK_TILES
                           : LARGE_BLOCK_TILES;
    plan.in_width = round_up(plan.in.channels, LANES);
    plan.out_width = round_up(plan.out.channels, LANES);

    Scratch scratch = {.base = memory};
    plan.inputs = planes_new(&scratch, plan.block_tiles, row_stride(plan.in_width));
    plan.outputs = planes_new(&scratch, plan.block_tiles, row_stride(plan.out_width));
    plan.filters =
        filter_gradient
            ? planes_new(&scratch, plan.out.channels, row_stride(plan.in_width))
            : planes_new(&scratch, divide_up(plan.out_width, PANEL) * plan.in.channels, PANEL);
    if (call->kernel == KERNEL_CONV)
        plan.transposed =
            SCRATCH_NEW(&scratch, float, plan.in.channels *TILE_TAPS *TILE_TAPS *PANEL);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t winograd_scratch_bytes(const Call *call)
{
    return winograd_of(call, NULL).scratch_bytes;
}

/* The corner of a tile in an image, perhaps outside it. */
typedef struct Corner {
    int64_t sample, row, column;
} Corner;

static Corner corner_of(const Winograd *plan, int64_t tile)
{
    int64_t line = tile / plan->tile_columns;
    return (Corner){line / plan->tile_rows, line % plan->tile_rows * TILE_OUTPUTS,
                    tile % plan->tile_columns * TILE_OUTPUTS};
}

INLINE void corner_advance(Corner *corner, const Image *out)
{
    corner->column += TILE_OUTPUTS;
    if (corner->column < out->width)
        return;
    corner->column = 0;
    corner->row += TILE_OUTPUTS;
    if (corner->row >= out->height)
        *corner = (Corner){.sample = corner->sample + 1};
}

/* Which cells of a square at that corner are in the image: bit row * side + column. */
INLINE unsigned cells_inside(const Image *image, Corner corner, int side)
{
    unsigned rows = 0;
    unsigned columns = 0;
    UNROLL
    for (int i = 0; i < side; i++) {
        rows |= (unsigned)((uint64_t)(corner.row + i) < (uint64_t)image->height) << i * side;
        columns |= (unsigned)((uint64_t)(corner.column + i) < (uint64_t)image->width) << i;
    }
    return rows * columns;
}

/* Cells outside the image count as zeros. */
INLINE void gather_vector(Grid to, const Image *image, int64_t at, unsigned inside, int side,
                          int64_t left)
{
    Tile tile = {0};
    UNROLL
    for (int i = 0; i < side * side; i++)
        if (inside >> i & 1)
            tile.row[i / side].at[i % side] = vector_load(
                image->data + (at + (i / side * image->width + i % side) * image->channels), left);
    if (side == TILE_SIDE)
        tile_transform(&tile, from_input);
    else
        tile_transform(&tile, from_output);
    tile_store(to, &tile, TILE_SIDE, LANES);
}

INLINE void scatter_vector(Grid from, const Image *image, int64_t at, unsigned inside, int side,
                           int64_t left)
{
    Tile tile;
    tile_load(&tile, from, TILE_SIDE, LANES);
    tile_transform(&tile, to_output);
    UNROLL
    for (int i = 0; i < side * side; i++)
        if (inside >> i & 1)
            vector_store(image->data +
                             (at + (i / side * image->width + i % side) * image->channels),
                         tile.row[i / side].at[i % side], left);
}

typedef void Move(Grid grid, const Image *image, int64_t at, unsigned inside, int side,
                  int64_t left);

/* Moves a block between an image and its planes: tiles of inputs if `side` is TILE_SIDE, and else
 * of outputs. */
INLINE void move_block(Move *move, const Winograd *plan, Range block, int side)
{
    bool input = side == TILE_SIDE;
    const Image image = input ? plan->in : plan->out;
    const Planes planes = input ? plan->inputs : plan->outputs;
    const unsigned all = (1U << side * side) - 1;
    Corner next = corner_of(plan, block.first);
    for (int64_t t = 0; t < block.count; t++, corner_advance(&next, &plan->out)) {
        Corner corner = {next.sample, next.row - input * plan->padding[0],
                         next.column - input * plan->padding[1]};
        int64_t at = ((corner.sample * image.height + corner.row) * image.width + corner.column) *
                     image.channels;
        unsigned inside = cells_inside(&image, corner, side);
        int64_t c = 0;
        if (inside == all)
            for (; c + LANES <= image.channels; c += LANES)
                move(planes_grid(planes, t, c), &image, at + c, all, side, LANES);
        for (; c < image.channels; c += LANES)
            move(planes_grid(planes, t, c), &image, at + c, inside, side, image.channels - c);
    }
}

static void gather_inputs(const Winograd *plan, Range block)
{
    move_block(gather_vector, plan, block, TILE_SIDE);
}

/* Of one input channel and up to PANEL output channels. */
static void transform_taps(const Winograd *plan, Grid taps, int64_t in, int64_t first_out)
{
    int64_t count = smaller(PANEL, plan->out.channels - first_out);
    for (int64_t i = 0; i < count; i += LANES) {
        Tile tile;
        tile_load(&tile, (Grid){taps.data + i, taps.down, taps.across}, TILE_TAPS, count - i);
        tile_transform(&tile, from_filter);
        tile_store(planes_grid(plan->filters, first_out / PANEL * plan->in.channels + in, i), &tile,
                   TILE_SIDE, LANES);
    }
}

static void transform_filter(const Winograd *plan)
{
    int64_t across = plan->in.channels * PANEL;
    int64_t taps = plan->in.channels * TILE_TAPS * TILE_TAPS;
    for (int64_t k = 0; k < plan->out.channels; k += PANEL) {
        matrix_transpose((Matrix){plan->transposed, PANEL}, (Matrix){plan->w + k * taps, taps},
                         smaller(PANEL, plan->out.channels - k), taps);
        for (int64_t c = 0; c < plan->in.channels; c++)
            transform_taps(plan, (Grid){plan->transposed + c * PANEL, TILE_TAPS * across, across},
                           c, k);
    }
}

static void transform_turned_filter(const Winograd *plan)
{
    int64_t across = plan->out.channels;
    for (int64_t k = 0; k < plan->in.channels; k++) {
        float *last_tap = plan->w + ((k + 1) * TILE_TAPS * TILE_TAPS - 1) * across;
        for (int64_t c = 0; c < plan->out.channels; c += PANEL)
            transform_taps(plan, (Grid){last_tap + c, -TILE_TAPS * across, -across}, k, c);
    }
}

static void multiply_by_filter(const Winograd *plan, int64_t tiles)
{
    for (int point = 0; point < TILE_POINTS; point++) {
        Matrix inputs = planes_matrix(plan->inputs, point, 0, 0);
        for (int64_t k = 0; k < plan->out_width; k += PANEL)
            matrix_multiply(&(Product){
                .y = planes_matrix(plan->outputs, point, 0, k),
                .a = {inputs.data, .row_stride = inputs.stride, .depth_stride = 1},
                .b = planes_matrix(plan->filters, point, k / PANEL * plan->in.channels, 0),
                .rows = tiles,
                .columns = smaller(PANEL, plan->out_width - k),
                .depth = plan->in.channels,
            });
    }
}

static void run_winograd(const Call *call, void *scratch)
{
    assert(scratch);
    const Winograd plan = winograd_of(call, scratch);
    if (call->kernel == KERNEL_CONV)
        transform_filter(&plan);
    else
        transform_turned_filter(&plan);
    for (int64_t first = 0; first < plan.tiles; first += plan.block_tiles) {
        Range block = {first, smaller(plan.block_tiles, plan.tiles - first)};
        gather_inputs(&plan, block);
        multiply_by_filter(&plan, block.count);
        move_block(scatter_vector, &plan, block, TILE_OUTPUTS);
    }
}

static void add_to_filter(const Winograd *plan, Range block)
{
    for (int point = 0; point < TILE_POINTS; point++) {
        Matrix outputs = planes_matrix(plan->outputs, point, 0, 0);
        matrix_multiply(&(Product){
            .y = planes_matrix(plan->filters, point, 0, 0),
            .a = {outputs.data, .row_stride = 1, .depth_stride = outputs.stride},
            .b = planes_matrix(plan->inputs, point, 0, 0),
            .rows = plan->out.channels,
            .columns = plan->in_width,
            .depth = block.count,
            .add = block.first > 0,
        });
    }
}

static void run_winograd_filter_gradient(const Call *call, void *scratch)
{
    assert(scratch);
    const Winograd plan = winograd_of(call, scratch);
    for (int64_t first = 0; first < plan.tiles; first += plan.block_tiles) {
        Range block = {first, smaller(plan.block_tiles, plan.tiles - first)};
        gather_inputs(&plan, block);
        move_block(gather_vector, &plan, block, TILE_OUTPUTS);
        add_to_filter(&plan, block);
    }
    int64_t across = plan.in.channels;
    for (int64_t k = 0; k < plan.out.channels; k++) {
        for (int64_t c = 0; c < across; c += LANES) {
            Tile tile;
            tile_load(&tile, planes_grid(plan.filters, k, c), TILE_SIDE, LANES);
            tile_transform(&tile, to_filter);
            Grid taps = {plan.w + k * TILE_TAPS * TILE_TAPS * across + c, TILE_TAPS * across,
                         across};
            tile_store(taps, &tile, TILE_TAPS, across - c);
        }
    }
}

CPU_KERNEL(winograd) = {
    .run = run_winograd, .scratch_bytes = winograd_scratch_bytes, .f32_only = true};
CPU_KERNEL(winograd_filter_gradient) = {
    .run = run_winograd_filter_gradient, .scratch_bytes = winograd_scratch_bytes, .f32_only = true};
