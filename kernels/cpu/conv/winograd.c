/* 3x3 and 5x5 convolutions by Winograd's method. A block of tiles is transformed into 36 matrices,
 * one for each point of a tile; 36 products follow, and the results are transformed back while
 * still in cache. Points are f32 whatever the tensors are: bf16 is far too coarse for them. */
#include "kernels/cpu/conv/winograd.h"

#include "kernels/cpu/gemm/methods.h"
#include "kernels/cpu/gemm/pairs.h"

#include <assert.h>

enum {
    /* A filter's points take up to four times its room. Up to this many pairs of channels they are
     * kept, and blocks are small. Past it each block makes them anew, a piece at a time in cache,
     * and so blocks are large. */
    MAX_KEPT_PAIRS = 128 * 128,
    SMALL_BLOCK_TILES = 32,
    LARGE_BLOCK_TILES = 72,
    WIDE_BAND = 64,
    NARROW_BAND = 32,
};

static Bands bands_of(int64_t channels, int64_t most)
{
    int64_t width = round_up(even_share(channels, most), LANES);
    return (Bands){channels, width, divide_up(channels, width)};
}

static Planes planes_new(Scratch *scratch, int64_t sets, int64_t rows, int64_t width)
{
    int64_t floats = odd_lines((rows + SPARE_ROWS) * width);
    return (Planes){SCRATCH_NEW(scratch, float, sets *TILE_POINTS *floats), width, floats};
}

static void lay_out(Winograd *plan, const Call *call, Scratch scratch)
{
    const Bands in = plan->in;
    const Bands out = plan->out;
    int64_t pieces = plan->keeps_filter ? in.count * out.count : 1;
    int64_t rows = divide_up(plan->tiles, plan->blocks);
    if (call->kernel == KERNEL_CONV_WEIGHT_GRADIENT) {
        plan->filters = planes_new(&scratch, pieces, out.width, in.width);
        plan->sums = typed_of(&call->out[0]);
        if (plan->sums.bf16 && !plan->keeps_filter && plan->blocks > 1)
            plan->sums =
                typed_of_floats(SCRATCH_NEW(&scratch, float, shape_elements(call->out[0].shape)));
    } else {
        plan->filters = planes_new(&scratch, pieces, in.width, out.width);
        plan->transposed = SCRATCH_NEW(&scratch, float, plan->filters.plane_floats * plan->taps);
    }
    plan->inputs = planes_new(&scratch, in.count, rows, in.width);
    plan->outputs = planes_new(&scratch, 1, rows, out.width);
    plan->ignored = SCRATCH_NEW(&scratch, float, out.channels);
    plan->zeros = SCRATCH_NEW(&scratch, float, larger(in.channels, out.channels));
    if (plan->zeros)
        memset(plan->zeros, 0, larger(in.channels, out.channels) * sizeof(float));
    plan->scratch_bytes = scratch.bytes;
}

static Winograd winograd_of(const Call *call, void *memory)
{
    Winograd plan = {.conv_loop = conv_loop_of(call)};
    const ConvLoop *conv_loop = &plan.conv_loop;
    plan.taps = conv_loop->window.size[0] * conv_loop->window.size[1];
    plan.side = tile_outputs(conv_loop->window.size[0]);
    plan.tiles = conv_loop->out.samples;
    for (int i = 0; i < 2; i++) {
        ConvAxis axis = conv_loop_axis(conv_loop, i, 0);
        plan.padding[i] = -axis.in.first;
        /* With two outputs to spare, the tiles at both ends can do without a point. */
        plan.origin[i] = round_up(axis.outputs, plan.side) - axis.outputs >= 2 ? -1 : 0;
        plan.tiles *= divide_up(axis.outputs, plan.side);
    }
    plan.keeps_filter = conv_loop->in.channels * conv_loop->out.channels <= MAX_KEPT_PAIRS;
    /* For dw the tiles are the products' depth, and the input channels their columns. */
    bool for_filter = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    int64_t block_tiles = plan.keeps_filter ? SMALL_BLOCK_TILES : LARGE_BLOCK_TILES;
    int64_t narrow = plan.keeps_filter ? WIDE_BAND : NARROW_BAND;
    plan.blocks = divide_up(plan.tiles, for_filter ? 2 * block_tiles : block_tiles);
    plan.in = bands_of(conv_loop->in.channels, for_filter ? WIDE_BAND : narrow);
    plan.out = bands_of(conv_loop->out.channels, for_filter ? narrow : WIDE_BAND);
    lay_out(&plan, call, (Scratch){.base = memory});
    return plan;
}

static int64_t winograd_scratch_bytes(const Call *call)
{
    return winograd_of(call, NULL).scratch_bytes;
}

/* The part of the filter for one band each of input and output channels. */
typedef struct WinogradPiece {
    int64_t in_band, set; /* of plan->inputs, and of plan->filters */
    Range in, out;
} WinogradPiece;

/* Each block takes the pieces in order, with the input bands fastest. */
static WinogradPiece piece_at(const Winograd *plan, int64_t step)
{
    int64_t index = step % (plan->in.count * plan->out.count);
    int64_t in_band = index % plan->in.count;
    return (WinogradPiece){in_band, plan->keeps_filter ? index : 0, band_at(plan->in, in_band),
                           band_at(plan->out, index / plan->in.count)};
}

/* The piece within w or dw, as [filters * plan->taps, channels]. */
static MatrixView piece_view(const Winograd *plan, TypedPointer w, WinogradPiece piece)
{
    if (plan->conv_loop.turned)
        return view_from((MatrixView){w, plan->out.channels}, piece.in.first * plan->taps,
                         piece.out.first);
    return view_from((MatrixView){w, plan->in.channels}, piece.out.first * plan->taps,
                     piece.in.first);
}

static Prefetch fetch_piece(const Winograd *plan, TypedPointer w, WinogradPiece piece)
{
    MatrixView view = piece_view(plan, w, piece);
    return plan->conv_loop.turned ? fetch_of(view.pointer, view.stride, piece.in.count * plan->taps,
                                             piece.out.count, 0)
                                  : fetch_of(view.pointer, view.stride,
                                             piece.out.count * plan->taps, piece.in.count, 0);
}

/* A step's equal share of an image, which is about what its block has of it. */
static Prefetch fetch_share(const Winograd *plan, const Image *image, int64_t step)
{
    int64_t steps = plan->blocks * plan->in.count * plan->out.count;
    if (step >= steps)
        return (Prefetch){0};
    Range share = range_part(image_floats(image), steps, step);
    return fetch_of(typed_from((TypedPointer){image->data, plan->conv_loop.bf16}, share.first),
                    share.count, 1, share.count, 0);
}

/* The transforms would wait on memory, so a step's products fetch what the next ones take. */
static void plan_fetches(Prefetch fetches[2], const Winograd *plan, int64_t step, int64_t rows)
{
    bool for_filter = plan->sums.data;
    int64_t next_block = step + plan->in.count * plan->out.count;
    if (plan->keeps_filter) {
        fetches[0] = fetch_share(plan, &plan->conv_loop.out, for_filter ? next_block : step);
        fetches[1] = fetch_share(plan, &plan->conv_loop.in, next_block);
    } else {
        TypedPointer w = {plan->conv_loop.w, plan->conv_loop.bf16};
        fetches[0] = for_filter ? fetch_piece(plan, plan->sums, piece_at(plan, step))
                                : fetch_piece(plan, w, piece_at(plan, step + 1));
    }
    int64_t panels = divide_up(for_filter ? plan->in.width : plan->out.width, WIDE_PANEL);
    fetch_chain(fetches, plan->keeps_filter ? 2 : 1,
                TILE_POINTS * panels * divide_up(rows, BLOCK_ROWS));
}

static void transform_piece(const Winograd *plan, WinogradPiece piece)
{
    const ConvLoop *conv_loop = &plan->conv_loop;
    const Planes filters = plan->filters;
    MatrixView w = piece_view(plan, (TypedPointer){conv_loop->w, conv_loop->bf16}, piece);
    Square taps = {.side = conv_loop->window.size[0], .bf16 = conv_loop->turned && conv_loop->bf16};
    for (int tap = 0; tap < plan->taps; tap++) {
        MatrixView rows = {view_from(w, tap, 0).pointer, plan->taps * w.stride};
        if (conv_loop->turned) {
            taps.cell[plan->taps - 1 - tap] = rows.pointer.data;
        } else {
            taps.cell[tap] = plan->transposed + tap * filters.plane_floats;
            pack_turned((Matrix){taps.cell[tap], filters.width}, rows, piece.in.count,
                        piece.out.count, false);
        }
    }
    Square points = planes_square(planes_from(filters, piece.set));
    for (int64_t row = 0; row < piece.in.count; row++) {
        taps.at = row * (conv_loop->turned ? plan->taps * w.stride : filters.width);
        points.at = row * filters.width;
        tile_transform(FROM_FILTER, &points, &taps, piece.out.count);
    }
}

static void multiply_piece(const Winograd *plan, const WinogradBlock *block, int64_t step)
{
    WinogradPiece piece = piece_at(plan, step);
    Prefetch fetches[2];
    plan_fetches(fetches, plan, step, block->tiles);
    points_multiply(&(PointProducts){
        .y = plan->outputs,
        .a = planes_from(plan->inputs, piece.in_band),
        .b = planes_from(plan->filters, piece.set),
        .block = block,
        .channels = piece.in.count,
        .columns = piece.out.count,
        .add = piece.in_band > 0,
        .fetch = fetches,
    });
}

static void run_winograd(const Call *call, void *scratch)
{
    assert(scratch);
    const Winograd plan = winograd_of(call, scratch);
    for (int64_t index = 0, step = 0; index < plan.blocks; index++) {
        WinogradBlock block = block_at(&plan, index);
        block_move(&plan, FROM_INPUT, &block, (Range){0, plan.in.count});
        for (int64_t out = 0; out < plan.out.count; out++) {
            for (int64_t in = 0; in < plan.in.count; in++, step++) {
                if (index == 0 || !plan.keeps_filter)
                    transform_piece(&plan, piece_at(&plan, step));
                multiply_piece(&plan, &block, step);
            }
            block_move(&plan, TO_OUTPUT, &block, (Range){out, 1});
        }
    }
}

static void sum_piece(const Winograd *plan, const WinogradBlock *block, int64_t step, bool add)
{
    WinogradPiece piece = piece_at(plan, step);
    Prefetch fetches[2];
    plan_fetches(fetches, plan, step, piece.out.count);
    points_multiply(&(PointProducts){
        .y = planes_from(plan->filters, piece.set),
        .a = plan->outputs,
        .b = planes_from(plan->inputs, piece.in_band),
        .block = block,
        .channels = piece.out.count,
        .columns = piece.in.count,
        .transposed = true,
        .add = add,
        .fetch = fetches,
    });
}

static void store_piece(const Winograd *plan, WinogradPiece piece, bool add)
{
    MatrixView dw = piece_view(plan, plan->sums, piece);
    Square taps = {.side = plan->conv_loop.window.size[0], .bf16 = dw.pointer.bf16, .add = add};
    for (int tap = 0; tap < plan->taps; tap++)
        taps.cell[tap] = view_from(dw, tap, 0).pointer.data;
    Square points = planes_square(planes_from(plan->filters, piece.set));
    for (int64_t row = 0; row < piece.out.count; row++) {
        taps.at = row * plan->taps * dw.stride;
        points.at = row * plan->filters.width;
        tile_transform(TO_FILTER, &taps, &points, piece.in.count);
    }
}

static void run_winograd_weight_gradient(const Call *call, void *scratch)
{
    assert(scratch);
    const Winograd plan = winograd_of(call, scratch);
    for (int64_t index = 0, step = 0; index < plan.blocks; index++) {
        WinogradBlock block = block_at(&plan, index);
        block_move(&plan, FROM_INPUT, &block, (Range){0, plan.in.count});
        for (int64_t out = 0; out < plan.out.count; out++) {
            block_move(&plan, FROM_OUTPUT, &block, (Range){out, 1});
            for (int64_t in = 0; in < plan.in.count; in++, step++) {
                sum_piece(&plan, &block, step, plan.keeps_filter && index > 0);
                if (index == plan.blocks - 1 || !plan.keeps_filter)
                    store_piece(&plan, piece_at(&plan, step), !plan.keeps_filter && index > 0);
            }
        }
    }
    if (plan.sums.data != call->out[0].data)
        typed_copy(typed_of(&call->out[0]), plan.sums, shape_elements(call->out[0].shape));
}

CPU_KERNEL(winograd) = {.run = run_winograd, .scratch_bytes = winograd_scratch_bytes};
CPU_KERNEL(winograd_weight_gradient) = {.run = run_winograd_weight_gradient,
                                        .scratch_bytes = winograd_scratch_bytes};
