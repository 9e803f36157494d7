/* 3x3 and 5x5 convolutions by Winograd's method. A block of tiles is transformed into matrices,
 * one for each point of a tile; the GEMMs follow, and the results are transformed back while still
 * in cache. Points are f32 whatever the tensors are: bf16 is far too coarse for them. */
#include "kernels/cpu/conv/winograd.h"

#include "kernels/cpu/conv/methods.h"
#include "kernels/cpu/gemm/pairs.h"

#include <assert.h>

enum {
    /* A weight's points take up to four times its room. Up to this many pairs of channels they are
     * kept, and blocks are small. Past it each block makes them anew, a part at a time in cache,
     * and so blocks are large. */
    MAX_KEPT_PAIRS = 128 * 128,
    SMALL_BLOCK_TILES = 32, /* twice as many for dw, where they are the GEMMs' depth */
    LARGE_BLOCK_TILES = 144,
    WIDE_BAND = 64,
    DEEP_BAND = 128,      /* of the input, where that is the GEMMs' depth */
    NARROW_BAND = 32,     /* for many threads */
    MIN_SLICE_BLOCKS = 4, /* of dw, whose points each slice transforms back */
};

static Bands bands_of(int64_t channels, int64_t most)
{
    int64_t width = round_up(even_share(channels, most), LINE_FLOATS);
    return (Bands){channels, width, divide_up(channels, width)};
}

static Planes planes_new(Scratch *scratch, const Winograd *plan, TileTensor tensor, int64_t sets,
                         int64_t rows, int64_t width)
{
    int side = tile_size(plan->tiling, tensor).points;
    int64_t floats = odd_lines((rows + SPARE_ROWS) * width);
    int64_t total = (sets * side * side + 1) * floats; /* see can_overwrite_inputs */
    return (Planes){SCRATCH_NEW(scratch, float, total), width, floats, side};
}

/* Each point's outputs may then take the place of the inputs of the point before, still in L1. */
static bool can_overwrite_inputs(const Winograd *plan)
{
    return !plan->is_wgrad && !tiling_is_strided(plan->tiling) && plan->in.count == 1 &&
           plan->out.count == 1 && plan->in.width == plan->out.width;
}

static void take_scratch(Winograd *plan, Scratch *scratch)
{
    const Bands in = plan->in;
    const Bands out = plan->out;
    int64_t rows = divide_up(plan->tiles, plan->blocks);
    if (plan->is_wgrad) {
        int64_t sets = plan->keeps_weight ? in.count * out.count : 1;
        plan->weights = planes_new(scratch, plan, TILE_WEIGHT, sets, out.width, in.width);
    } else {
        if (!plan->keeps_weight)
            plan->weights = planes_new(scratch, plan, TILE_WEIGHT, 1, in.width, out.width);
        plan->transposed = SCRATCH_NEW(scratch, float, plan->weights.plane_floats * plan->taps);
    }
    plan->inputs = planes_new(scratch, plan, TILE_INPUT, in.count, rows, in.width);
    plan->outputs = planes_new(scratch, plan, TILE_OUTPUT, 1, rows, out.width);
    if (can_overwrite_inputs(plan) && plan->inputs.data) {
        plan->outputs.data = plan->inputs.data;
        plan->inputs.data += plan->inputs.plane_floats;
    }
    plan->ignored = SCRATCH_NEW(scratch, float, out.channels);
    plan->zeros = SCRATCH_NEW(scratch, float, larger(in.channels, out.channels));
    if (plan->zeros)
        memset(plan->zeros, 0, larger(in.channels, out.channels) * sizeof(float));
}

static Tiling tiling_of(const ConvLoop *loop)
{
    if (loop->window.stride[0] == 1)
        return loop->window.size[0] == 3 ? TILING_3X3 : TILING_5X5;
    return loop->is_dgrad ? TILING_STRIDED_DGRAD : TILING_STRIDED;
}

static Winograd winograd_of(const Call *call)
{
    Winograd plan = {.loop = conv_loop_of(call)};
    const ConvLoop *loop = &plan.loop;
    plan.tiling = tiling_of(loop);
    plan.taps = loop->window.size[0] * loop->window.size[1];
    plan.side = tile_size(plan.tiling, TILE_OUTPUT).cells;
    plan.tiles = loop->out.samples;
    for (int i = 0; i < 2; i++) {
        int64_t outputs = i ? loop->out.width : loop->out.height;
        plan.padding[i] = -conv_loop_axis(loop, i, 0).in.first;
        /* With two outputs to spare, the tiles at both ends can do without a point. */
        if (!tiling_is_strided(plan.tiling) && round_up(outputs, plan.side) - outputs >= 2)
            plan.origin[i] = -1;
        plan.tiles *= divide_up(outputs, plan.side);
    }
    plan.keeps_weight = loop->in.channels * loop->out.channels <= MAX_KEPT_PAIRS;
    plan.is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    int64_t small_block = plan.is_wgrad ? 2 * SMALL_BLOCK_TILES : SMALL_BLOCK_TILES;
    plan.blocks = divide_up(plan.tiles, plan.keeps_weight ? small_block : LARGE_BLOCK_TILES);
    plan.in = bands_of(loop->in.channels, plan.is_wgrad ? WIDE_BAND : DEEP_BAND);
    plan.out = bands_of(loop->out.channels, WIDE_BAND);
    points_pair(&plan);
    return plan;
}

/* Many threads need narrower bands of the result, and then smaller blocks. Neither cuts a sum. */
static void cut_finer(Winograd *plan, int threads)
{
    while (plan->blocks * plan->out.count < threads) {
        if (plan->out.width > NARROW_BAND)
            plan->out = bands_of(plan->out.channels, NARROW_BAND);
        else if (plan->tiles >= 2 * GEMM_MR * plan->blocks)
            plan->blocks *= 2;
        else
            break;
    }
}

/* Both kinds of band are parts of dw. */
static void cut_gradient_finer(Winograd *plan, int threads)
{
    while (plan->dw.slices * plan->in.count * plan->out.count < threads) {
        Bands *wider = plan->in.width > plan->out.width ? &plan->in : &plan->out;
        if (wider->width == LINE_FLOATS)
            break;
        *wider = bands_of(wider->channels, wider->width - LINE_FLOATS);
    }
}

/* A thread that takes only some bands on one side still transforms all of the other side. */
static GridAxis channel_axis(Bands bands)
{
    return (GridAxis){bands.count * bands.width, bands.width, 2 * LINE_FLOATS};
}

static Range bands_in(Bands bands, Range channels)
{
    return (Range){channels.first / bands.width, channels.count / bands.width};
}

static int64_t steps_per_block(const Winograd *plan)
{
    return plan->in_bands.count * plan->out_bands.count;
}

/* The part of the weight for one band each of input and output channels. */
typedef struct WeightPart {
    int64_t in_band, set; /* of plan->inputs, and of plan->weights */
    Range in, out;
} WeightPart;

/* Each block takes the parts in order, with the input bands fastest. */
static WeightPart part_at(const Winograd *plan, int64_t step)
{
    int64_t index = step % steps_per_block(plan);
    int64_t in = plan->in_bands.first + index % plan->in_bands.count;
    int64_t out = plan->out_bands.first + index / plan->in_bands.count;
    return (WeightPart){in - plan->in_bands.first,
                        plan->keeps_weight ? out * plan->in.count + in : 0, band_at(plan->in, in),
                        band_at(plan->out, out)};
}

/* The part within w or dw, as [weights * plan->taps, channels]. */
static MatrixView part_view(const Winograd *plan, TypedPointer w, WeightPart part)
{
    if (plan->loop.is_dgrad)
        return view_from((MatrixView){w, plan->out.channels}, part.in.first * plan->taps,
                         part.out.first);
    return view_from((MatrixView){w, plan->in.channels}, part.out.first * plan->taps,
                     part.in.first);
}

static Prefetch prefetch_part(const Winograd *plan, TypedPointer w, WeightPart part)
{
    MatrixView view = part_view(plan, w, part);
    return plan->loop.is_dgrad ? prefetch_of(view.pointer, view.stride, part.in.count * plan->taps,
                                             part.out.count, 0)
                               : prefetch_of(view.pointer, view.stride, part.out.count * plan->taps,
                                             part.in.count, 0);
}

/* A step's equal share of an image, which is about what its block has of it. */
static Prefetch prefetch_share(const Winograd *plan, const Image *image, int64_t step)
{
    int64_t steps = plan->blocks * steps_per_block(plan);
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
    bool is_wgrad = plan->is_wgrad;
    int64_t next_block = step + steps_per_block(plan);
    if (plan->keeps_weight) {
        prefetches[0] = prefetch_share(plan, &plan->loop.out, is_wgrad ? next_block : step);
        prefetches[1] = prefetch_share(plan, &plan->loop.in, next_block);
    } else {
        TypedPointer w = {plan->loop.w, plan->loop.bf16};
        prefetches[0] = is_wgrad ? prefetch_part(plan, plan->sums, part_at(plan, step))
                                 : prefetch_part(plan, w, part_at(plan, step + 1));
    }
    int64_t panels = divide_up(is_wgrad ? plan->in.width : plan->out.width, GEMM_NR);
    prefetch_chain(prefetches, plan->keeps_weight ? 2 : 1,
                   plan->product_count * panels * divide_up(rows, GEMM_MR));
}

static void transform_part(const Winograd *plan, WeightPart part)
{
    const ConvLoop *loop = &plan->loop;
    const Planes weights = plan->weights;
    MatrixView w = part_view(plan, (TypedPointer){loop->w, loop->bf16}, part);
    TileCells taps = {.side = loop->window.size[0], .bf16 = loop->is_dgrad && loop->bf16};
    for (int tap = 0; tap < plan->taps; tap++) {
        MatrixView rows = {view_from(w, tap, 0).pointer, plan->taps * w.stride};
        if (loop->is_dgrad) {
            taps.cell[plan->taps - 1 - tap] = rows.pointer.data;
        } else {
            taps.cell[tap] = plan->transposed + tap * weights.plane_floats;
            pack_transposed((Matrix){taps.cell[tap], weights.width}, rows, part.in.count,
                            part.out.count, false);
        }
    }
    TileCells points = planes_cells(planes_from(weights, part.set));
    taps.ahead = loop->is_dgrad ? plan->taps * w.stride : 0;
    for (int64_t row = 0; row < part.in.count; row++) {
        taps.at = row * (loop->is_dgrad ? taps.ahead : weights.width);
        points.at = row * weights.width;
        tile_transform(plan->tiling, FROM_WEIGHT, &points, &taps, part.out.count);
    }
}

static void multiply_part(const Winograd *plan, const WinogradBlock *block, int64_t step, bool add)
{
    WeightPart part = part_at(plan, step);
    Prefetch prefetches[2];
    plan_prefetches(prefetches, plan, step, plan->is_wgrad ? part.out.count : block->tiles);
    points_multiply(plan, &(PointGemms){
                              .inputs = planes_from(plan->inputs, part.in_band),
                              .weights = planes_from(plan->weights, part.set),
                              .outputs = plan->outputs,
                              .block = block,
                              .in_channels = part.in.count,
                              .out_channels = part.out.count,
                              .add = add,
                              .prefetch = prefetches,
                          });
}

static void transform_weight(const void *context, Worker *worker)
{
    Winograd plan = *(const Winograd *)context;
    take_scratch(&plan, &worker->scratch);
    while (next_piece(worker))
        transform_part(&plan, part_at(&plan, worker->piece));
}

static void convolve_block(const Winograd *plan, int64_t index)
{
    const WinogradBlock block = block_at(plan, index);
    block_move(plan, FROM_INPUT, &block, plan->in_bands);
    int64_t step = index * steps_per_block(plan);
    for (int64_t out = 0; out < plan->out_bands.count; out++) {
        for (int64_t in = 0; in < plan->in_bands.count; in++, step++) {
            if (!plan->keeps_weight)
                transform_part(plan, part_at(plan, step));
            multiply_part(plan, &block, step, in > 0);
        }
        block_move(plan, TO_OUTPUT, &block, (Range){plan->out_bands.first + out, 1});
    }
}

static void convolve_blocks(const void *context, Worker *worker)
{
    Winograd plan = *(const Winograd *)context;
    take_scratch(&plan, &worker->scratch);
    while (next_piece(worker)) {
        const GridPiece piece = grid_piece(&plan.grid, worker->piece);
        plan.out_bands = bands_in(plan.out, piece.columns);
        for (int64_t i = 0; i < piece.rows.count; i++)
            convolve_block(&plan, piece.rows.first + i);
    }
}

void CPU_KERNEL(winograd)(const Call *call, CpuLaunch *launch)
{
    Winograd plan = winograd_of(call);
    cut_finer(&plan, launch->threads);
    plan.in_bands = (Range){0, plan.in.count};
    plan.out_bands = (Range){0, plan.out.count};
    if (plan.keeps_weight) {
        int64_t sets = steps_per_block(&plan);
        plan.weights =
            planes_new(&launch->shared, &plan, TILE_WEIGHT, sets, plan.in.width, plan.out.width);
        for_each_piece(launch, sets, transform_weight, &plan);
    }
    int64_t depth = plan.tiles / plan.blocks * plan.product_count * plan.in.channels;
    plan.grid = grid_of(launch, (GridAxis){plan.blocks, 1, 0}, channel_axis(plan.out), depth, 1);
    for_each_piece(launch, plan.grid.pieces, convolve_blocks, &plan);
}

static void store_weight_part(const Winograd *plan, WeightPart part, bool add)
{
    MatrixView dw = part_view(plan, plan->sums, part);
    TileCells taps = {.side = plan->loop.window.size[0], .bf16 = dw.pointer.bf16, .add = add};
    for (int tap = 0; tap < plan->taps; tap++)
        taps.cell[tap] = view_from(dw, tap, 0).pointer.data;
    TileCells points = planes_cells(planes_from(plan->weights, part.set));
    taps.ahead = plan->taps * dw.stride;
    for (int64_t row = 0; row < part.out.count; row++) {
        taps.at = row * plan->taps * dw.stride;
        points.at = row * plan->weights.width;
        tile_transform(plan->tiling, TO_WEIGHT, &taps, &points, part.in.count);
    }
}

/* Sums stay in their points from block to block if those are kept, and else go to dw each time. */
static void sum_block(const Winograd *plan, int64_t index, Range slice)
{
    const WinogradBlock block = block_at(plan, index);
    const bool adds = index > slice.first;
    const bool is_last = index == slice.first + slice.count - 1;
    block_move(plan, FROM_INPUT, &block, plan->in_bands);
    int64_t step = index * steps_per_block(plan);
    for (int64_t out = 0; out < plan->out_bands.count; out++) {
        block_move(plan, FROM_OUTPUT, &block, (Range){plan->out_bands.first + out, 1});
        for (int64_t in = 0; in < plan->in_bands.count; in++, step++) {
            multiply_part(plan, &block, step, plan->keeps_weight && adds);
            if (is_last || !plan->keeps_weight)
                store_weight_part(plan, part_at(plan, step), !plan->keeps_weight && adds);
        }
    }
}

static void sum_slices(const void *context, Worker *worker)
{
    Winograd plan = *(const Winograd *)context;
    take_scratch(&plan, &worker->scratch);
    while (next_piece(worker)) {
        const GridPiece piece = grid_piece(&plan.grid, worker->piece);
        const Range blocks = range_part(plan.blocks, plan.dw.slices, piece.slice);
        plan.in_bands = bands_in(plan.in, piece.rows);
        plan.out_bands = bands_in(plan.out, piece.columns);
        plan.sums = partial_sums_of(&plan.dw, piece.slice);
        for (int64_t i = 0; i < blocks.count; i++)
            sum_block(&plan, blocks.first + i, blocks);
    }
}

void CPU_KERNEL(winograd_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    Winograd plan = winograd_of(call);
    plan.dw = partial_sums_new(launch, &call->out[0], slices_for(plan.blocks, MIN_SLICE_BLOCKS),
                               !plan.keeps_weight && plan.blocks > 1);
    cut_gradient_finer(&plan, launch->threads);
    plan.grid = grid_of(launch, channel_axis(plan.in), channel_axis(plan.out),
                        plan.tiles * plan.product_count, plan.dw.slices);
    for_each_piece(launch, plan.grid.pieces, sum_slices, &plan);
    partial_sums_combine(launch, &plan.dw);
}
