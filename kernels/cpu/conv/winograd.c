/* 3x3 and 5x5 convolutions by Winograd's method. A block of tiles is transformed into 36 matrices,
 * one for each point of a tile; 36 GEMMs follow, and the results are transformed back while still
 * in cache. Points are f32 whatever the tensors are: bf16 is far too coarse for them. */
#include "kernels/cpu/conv/winograd.h"

#include "kernels/cpu/gemm/methods.h"
#include "kernels/cpu/gemm/pairs.h"

#include <assert.h>

enum {
    /* A weight's points take up to four times its room. Up to this many pairs of channels they are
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
    int64_t pieces = plan->keeps_weight ? in.count * out.count : 1;
    int64_t rows = divide_up(plan->tiles, plan->blocks);
    if (call->kernel == KERNEL_CONV_WEIGHT_GRADIENT) {
        plan->weights = planes_new(&scratch, pieces, out.width, in.width);
        plan->sums = typed_of(&call->out[0]);
        if (plan->sums.bf16 && !plan->keeps_weight && plan->blocks > 1)
            plan->sums =
                typed_of_floats(SCRATCH_NEW(&scratch, float, shape_elements(call->out[0].shape)));
    } else {
        plan->weights = planes_new(&scratch, pieces, in.width, out.width);
        plan->transposed = SCRATCH_NEW(&scratch, float, plan->weights.plane_floats * plan->taps);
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
    Winograd plan = {.loop = conv_loop_of(call)};
    const ConvLoop *loop = &plan.loop;
    plan.taps = loop->window.size[0] * loop->window.size[1];
    plan.side = tile_outputs(loop->window.size[0]);
    plan.tiles = loop->out.samples;
    for (int i = 0; i < 2; i++) {
        ConvAxis axis = conv_loop_axis(loop, i, 0);
        plan.padding[i] = -axis.in.first;
        /* With two outputs to spare, the tiles at both ends can do without a point. */
        plan.origin[i] = round_up(axis.outputs, plan.side) - axis.outputs >= 2 ? -1 : 0;
        plan.tiles *= divide_up(axis.outputs, plan.side);
    }
    plan.keeps_weight = loop->in.channels * loop->out.channels <= MAX_KEPT_PAIRS;
    /* For dw the tiles are the GEMMs' depth, and the input channels their columns. */
    bool is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    int64_t block_tiles = plan.keeps_weight ? SMALL_BLOCK_TILES : LARGE_BLOCK_TILES;
    int64_t narrow = plan.keeps_weight ? WIDE_BAND : NARROW_BAND;
    plan.blocks = divide_up(plan.tiles, is_wgrad ? 2 * block_tiles : block_tiles);
    plan.in = bands_of(loop->in.channels, is_wgrad ? WIDE_BAND : narrow);
    plan.out = bands_of(loop->out.channels, is_wgrad ? narrow : WIDE_BAND);
    lay_out(&plan, call, (Scratch){.base = memory});
    return plan;
}

static int64_t winograd_scratch_bytes(const Call *call)
{
    return winograd_of(call, NULL).scratch_bytes;
}

/* The part of the weight for one band each of input and output channels. */
typedef struct WinogradPiece {
    int64_t in_band, set; /* of plan->inputs, and of plan->weights */
    Range in, out;
} WinogradPiece;

/* Each block takes the pieces in order, with the input bands fastest. */
static WinogradPiece piece_at(const Winograd *plan, int64_t step)
{
    int64_t index = step % (plan->in.count * plan->out.count);
    int64_t in_band = index % plan->in.count;
    return (WinogradPiece){in_band, plan->keeps_weight ? index : 0, band_at(plan->in, in_band),
                           band_at(plan->out, index / plan->in.count)};
}

/* The piece within w or dw, as [weights * plan->taps, channels]. */
static MatrixView piece_view(const Winograd *plan, TypedPointer w, WinogradPiece piece)
{
    if (plan->loop.is_dgrad)
        return view_from((MatrixView){w, plan->out.channels}, piece.in.first * plan->taps,
                         piece.out.first);
    return view_from((MatrixView){w, plan->in.channels}, piece.out.first * plan->taps,
                     piece.in.first);
}

static Prefetch prefetch_piece(const Winograd *plan, TypedPointer w, WinogradPiece piece)
{
    MatrixView view = piece_view(plan, w, piece);
    return plan->loop.is_dgrad ? prefetch_of(view.pointer, view.stride, piece.in.count * plan->taps,
                                             piece.out.count, 0)
                               : prefetch_of(view.pointer, view.stride,
                                             piece.out.count * plan->taps, piece.in.count, 0);
}

/* A step's equal share of an image, which is about what its block has of it. */
static Prefetch prefetch_share(const Winograd *plan, const Image *image, int64_t step)
{
    int64_t steps = plan->blocks * plan->in.count * plan->out.count;
    if (step >= steps)
        return (Prefetch){0};
    Range share = range_part(image_floats(image), steps, step);
    return prefetch_of(typed_from((TypedPointer){image->data, plan->loop.bf16}, share.first),
                       share.count, 1, share.count, 0);
}

/* The transforms would wait on memory, so a step's GEMMs prefetch what the next ones take. */
static void plan_prefetches(Prefetch prefetches[2], const Winograd *plan, int64_t step,
                            int64_t rows)
{
    bool is_wgrad = plan->sums.data;
    int64_t next_block = step + plan->in.count * plan->out.count;
    if (plan->keeps_weight) {
        prefetches[0] = prefetch_share(plan, &plan->loop.out, is_wgrad ? next_block : step);
        prefetches[1] = prefetch_share(plan, &plan->loop.in, next_block);
    } else {
        TypedPointer w = {plan->loop.w, plan->loop.bf16};
        prefetches[0] = is_wgrad ? prefetch_piece(plan, plan->sums, piece_at(plan, step))
                                 : prefetch_piece(plan, w, piece_at(plan, step + 1));
    }
    int64_t panels = divide_up(is_wgrad ? plan->in.width : plan->out.width, GEMM_NR);
    prefetch_chain(prefetches, plan->keeps_weight ? 2 : 1,
                   TILE_POINTS * panels * divide_up(rows, GEMM_MR));
}

static void transform_piece(const Winograd *plan, WinogradPiece piece)
{
    const ConvLoop *loop = &plan->loop;
    const Planes weights = plan->weights;
    MatrixView w = piece_view(plan, (TypedPointer){loop->w, loop->bf16}, piece);
    TileCells taps = {.side = loop->window.size[0], .bf16 = loop->is_dgrad && loop->bf16};
    for (int tap = 0; tap < plan->taps; tap++) {
        MatrixView rows = {view_from(w, tap, 0).pointer, plan->taps * w.stride};
        if (loop->is_dgrad) {
            taps.cell[plan->taps - 1 - tap] = rows.pointer.data;
        } else {
            taps.cell[tap] = plan->transposed + tap * weights.plane_floats;
            pack_transposed((Matrix){taps.cell[tap], weights.width}, rows, piece.in.count,
                            piece.out.count, false);
        }
    }
    TileCells points = planes_cells(planes_from(weights, piece.set));
    for (int64_t row = 0; row < piece.in.count; row++) {
        taps.at = row * (loop->is_dgrad ? plan->taps * w.stride : weights.width);
        points.at = row * weights.width;
        tile_transform(FROM_WEIGHT, &points, &taps, piece.out.count);
    }
}

static void multiply_piece(const Winograd *plan, const WinogradBlock *block, int64_t step)
{
    WinogradPiece piece = piece_at(plan, step);
    Prefetch prefetches[2];
    plan_prefetches(prefetches, plan, step, block->tiles);
    points_multiply(&(PointGemms){
        .y = plan->outputs,
        .a = planes_from(plan->inputs, piece.in_band),
        .b = planes_from(plan->weights, piece.set),
        .block = block,
        .channels = piece.in.count,
        .columns = piece.out.count,
        .add = piece.in_band > 0,
        .prefetch = prefetches,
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
                if (index == 0 || !plan.keeps_weight)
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
    Prefetch prefetches[2];
    plan_prefetches(prefetches, plan, step, piece.out.count);
    points_multiply(&(PointGemms){
        .y = planes_from(plan->weights, piece.set),
        .a = plan->outputs,
        .b = planes_from(plan->inputs, piece.in_band),
        .block = block,
        .channels = piece.out.count,
        .columns = piece.in.count,
        .transposed = true,
        .add = add,
        .prefetch = prefetches,
    });
}

static void store_piece(const Winograd *plan, WinogradPiece piece, bool add)
{
    MatrixView dw = piece_view(plan, plan->sums, piece);
    TileCells taps = {.side = plan->loop.window.size[0], .bf16 = dw.pointer.bf16, .add = add};
    for (int tap = 0; tap < plan->taps; tap++)
        taps.cell[tap] = view_from(dw, tap, 0).pointer.data;
    TileCells points = planes_cells(planes_from(plan->weights, piece.set));
    for (int64_t row = 0; row < piece.out.count; row++) {
        taps.at = row * plan->taps * dw.stride;
        points.at = row * plan->weights.width;
        tile_transform(TO_WEIGHT, &taps, &points, piece.in.count);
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
                sum_piece(&plan, &block, step, plan.keeps_weight && index > 0);
                if (index == plan.blocks - 1 || !plan.keeps_weight)
                    store_piece(&plan, piece_at(&plan, step), !plan.keeps_weight && index > 0);
            }
        }
    }
    if (plan.sums.data != call->out[0].data)
        typed_copy(typed_of(&call->out[0]), plan.sums, shape_elements(call->out[0].shape));
}

CPU_KERNEL(winograd) = {.run = run_winograd, .scratch_bytes = winograd_scratch_bytes};
CPU_KERNEL(winograd_weight_gradient) = {.run = run_winograd_weight_gradient,
                                        .scratch_bytes = winograd_scratch_bytes};
