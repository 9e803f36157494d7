/* A 1x1 convolution as GEMMs over tiles of pixels. The tile of one operand is loaded whole, and the
 * result is made and stored one panel of channels at a time, while that is in L1. Both gradients
 * come from one loading of g. */
#include "kernels/cpu/conv/fused.h"
#include "kernels/cpu/gemm/blocked.h"
#include "kernels/cpu/gemm/pairs.h"

#include <assert.h>

/* Pixels in a tile. With a small weight, whose gradient is cheap to add to, half as many keep all
 * in L1. */
enum { TILE_PIXELS = 96, SMALL_WEIGHT = 8192 };
/* Slices and tiles are cut at multiples of these: every BLOCKED_MR divides it. */
enum { UNIT_PIXELS = 8 };

typedef struct Pointwise {
    FusedNorms *fused;
    bool pairs;
    int64_t depth, columns; /* channels of the operand that is loaded whole, and of the result */
    int64_t pixels, tile;   /* in a span, and about as many in a tile */
    BlockedMatrix weight;   /* [depth, the piece's columns] */
    BlockedMatrix nk, kn;   /* a or g in both layouts of pairs.h; the same memory in f32 */
    BlockedMatrix panel;    /* of a, for the weight's gradient */
    BlockedMatrix result;   /* a panel of y or da */
    BlockedMatrix gradient;
    bool is_transposed; /* it is dw transposed, since the input has too few channels for a panel */
    bool is_packed, has_sums; /* whether `weight` and `gradient` hold anything of this piece */
} Pointwise;

static int64_t span_pixels(const FusedNorms *fused)
{
    return image_floats(&fused->in) / fused->in.channels / fused->spans;
}

/* A thread that takes only some channels of the result still loads all of the other operand. */
FusedCut pointwise_cut(const FusedNorms *fused)
{
    int64_t in = fused->in.channels;
    int64_t out = fused->out.channels;
    return (FusedCut){divide_up(span_pixels(fused), UNIT_PIXELS),
                      {fused->backward ? in : out, 2 * LINE_FLOATS, 2 * LINE_FLOATS},
                      fused->backward ? 2 * out : in};
}

static Pointwise pointwise_of(FusedNorms *fused, Scratch *scratch)
{
    bool backward = fused->backward;
    Pointwise plan = {
        .fused = fused,
        .pairs = NATIVE_BF16 && fused->w.bf16,
        .depth = backward ? fused->out.channels : fused->in.channels,
        .columns = backward ? fused->in.channels : fused->out.channels,
        .pixels = span_pixels(fused),
    };
    plan.tile = plan.depth * plan.columns > SMALL_WEIGHT ? TILE_PIXELS : TILE_PIXELS / 2;
    int64_t tallest = plan.tile * 3 / 2;
    int64_t widest = grid_piece(&fused->grid, 0).columns.count;
    int64_t rows = packed_depth(tallest, plan.pairs);
    plan.weight = blocked_new(scratch, packed_depth(plan.depth, plan.pairs), widest);
    plan.nk = blocked_new(scratch, rows, plan.depth);
    plan.result = blocked_new(scratch, tallest, BLOCKED_NR_VECTORS * LANES);
    if (!fused->dw.total.data)
        return plan;
    plan.kn = plan.pairs ? blocked_new(scratch, rows, plan.depth) : plan.nk;
    plan.panel = plan.result;
    plan.is_transposed = plan.columns <= 2 * LANES && plan.columns < plan.depth;
    plan.gradient = plan.is_transposed ? blocked_new(scratch, plan.columns, plan.depth)
                                       : blocked_new(scratch, plan.depth, widest);
    return plan;
}

/* The part of `weight` or `gradient` from a column of the result on. */
static BlockedMatrix from_column(const Pointwise *plan, BlockedMatrix matrix, int64_t column)
{
    return blocked_from(matrix, column - plan->fused->channels.first);
}

static void pack_weight(const Pointwise *plan, Range columns)
{
    const FusedNorms *fused = plan->fused;
    const MatrixView w = {fused->w, fused->in.channels};
    for (int64_t c = columns.first; c < columns.first + columns.count; c += LANES) {
        Matrix block = blocked_first(from_column(plan, plan->weight, c));
        int64_t count = smaller(LANES, plan->columns - c);
        if (fused->backward)
            pack_kn(block, view_from(w, 0, c), plan->depth, count, plan->pairs);
        else
            pack_transposed(block, view_from(w, c, 0), plan->depth, count, plan->pairs);
    }
}

static void load(const Pointwise *plan, BlockedMatrix nk, BlockedMatrix kn, ConvOperand operand,
                 Range pixels, Range channels)
{
    for (int64_t c = 0; c < channels.count; c += LANES) {
        PixelBlock block = {pixels.first, channels.first + c, 1, pixels.count,
                            .data = blocked_from(kn, c).data};
        if (plan->pairs) {
            fused_load_pairs(plan->fused, operand, &block, blocked_from(nk, c).data);
        } else {
            block.data = blocked_from(nk.data ? nk : kn, c).data;
            fused_load(plan->fused, operand, &block);
        }
    }
}

/* The weight's gradient for some channels of the input. */
static void add_weight_gradient(const Pointwise *plan, Range pixels, Range columns)
{
    load(plan, (BlockedMatrix){0}, plan->panel, OPERAND_INPUT, pixels, columns);
    blocked_multiply(&(BlockedGemm){
        .y = from_column(plan, plan->gradient, columns.first),
        .a = plan->is_transposed ? plan->panel : plan->kn,
        .b = plan->is_transposed ? plan->kn : plan->panel,
        .rows = plan->is_transposed ? columns.count : plan->depth,
        .columns = plan->is_transposed ? plan->depth : columns.count,
        .depth = packed_depth(pixels.count, plan->pairs),
        .transposed = true,
        .pairs = plan->pairs,
        .add = plan->has_sums,
        .prefetch = plan->fused->prefetches,
    });
}

/* Some channels of y or of da. */
static void convolve(const Pointwise *plan, Range pixels, Range columns)
{
    FusedNorms *fused = plan->fused;
    if (!plan->is_packed)
        pack_weight(plan, columns);
    blocked_multiply(&(BlockedGemm){
        .y = plan->result,
        .a = plan->nk,
        .b = from_column(plan, plan->weight, columns.first),
        .rows = pixels.count,
        .columns = columns.count,
        .depth = packed_depth(plan->depth, plan->pairs),
        .pairs = plan->pairs,
        .prefetch = fused->prefetches,
    });
    for (int64_t c = 0; c < columns.count; c += LANES) {
        PixelBlock block = {pixels.first, columns.first + c, 1, pixels.count,
                            .data = blocked_from(plan->result, c).data};
        if (fused->backward)
            fused_store_dx(fused, &block);
        else
            fused_store_y(fused, &block);
    }
}

static int64_t gemm_work(const Pointwise *plan, int64_t rows, int64_t columns, int64_t depth)
{
    int64_t tiles = divide_up(rows, BLOCKED_MR) * divide_up(columns, BLOCKED_NR_VECTORS * LANES);
    return tiles * (packed_depth(depth, plan->pairs) / BLOCKED_PREFETCH_DEPTH) * WORK_PER_PREFETCH;
}

static int64_t tile_work(const Pointwise *plan, int64_t pixels)
{
    int64_t columns = plan->fused->channels.count;
    int64_t work = (divide_up(plan->depth, LANES) + divide_up(columns, LANES)) * pixels +
                   gemm_work(plan, pixels, columns, plan->depth);
    if (!plan->fused->own_dw.data)
        return work;
    return work + divide_up(columns, LANES) * pixels +
           (plan->is_transposed ? gemm_work(plan, columns, plan->depth, pixels)
                                : gemm_work(plan, plan->depth, columns, pixels));
}

static void run_tile(Pointwise *plan, Range pixels)
{
    FusedNorms *fused = plan->fused;
    const int64_t end = fused->channels.first + fused->channels.count;
    Range next = {pixels.first + pixels.count, pixels.count};
    fused_plan_prefetch(fused, next, next, tile_work(plan, pixels.count));
    load(plan, plan->nk, plan->kn, fused->backward ? OPERAND_GRADIENT : OPERAND_INPUT, pixels,
         (Range){0, plan->depth});
    for (Range columns = fused->channels; columns.first < end; columns.first += columns.count) {
        columns.count = blocked_panel(end - columns.first);
        if (fused->own_dw.data)
            add_weight_gradient(plan, pixels, columns);
        if (!fused->backward || fused->needs_da)
            convolve(plan, pixels, columns);
    }
    plan->is_packed = plan->has_sums = true;
}

static void run_slice(Pointwise *plan, Range units)
{
    int64_t first = units.first * UNIT_PIXELS;
    int64_t pixels = smaller(units.count * UNIT_PIXELS, plan->pixels - first);
    int64_t tiles = larger(1, (pixels + plan->tile / 2) / plan->tile);
    for (int64_t i = 0; i < tiles; i++) {
        Range tile = aligned_part(pixels, UNIT_PIXELS, tiles, i);
        tile.first += plan->fused->span * plan->pixels + first;
        run_tile(plan, tile);
    }
}

static void store_gradient(const Pointwise *plan)
{
    assert(plan->gradient.data);
    const Range columns = plan->fused->channels;
    const Matrix dw = {(float *)plan->fused->own_dw.data + columns.first, plan->columns};
    for (int64_t k = 0; k < plan->depth; k += LANES) {
        int64_t rows = smaller(LANES, plan->depth - k);
        if (plan->is_transposed) {
            matrix_transpose((Matrix){matrix_at(dw, k, 0), dw.stride},
                             blocked_first(blocked_from(plan->gradient, k)), columns.count, rows);
            continue;
        }
        for (int64_t row = k; row < k + rows; row++) {
            const float *from = plan->gradient.data + row * LANES;
            for (int64_t c = 0; c < columns.count; c += LANES, from += plan->gradient.pitch)
                vector_store(matrix_at(dw, row, c), vector_load(from, LANES), columns.count - c);
        }
    }
}

void pointwise_run(FusedNorms *fused, Worker *worker)
{
    Pointwise plan = pointwise_of(fused, &worker->scratch);
    while (fused_next_piece(fused, worker)) {
        plan.is_packed = !fused->has_new_channels;
        plan.has_sums = false;
        for (Range units; fused_next_slice(fused, &units);)
            run_slice(&plan, units);
        if (fused->own_dw.data)
            store_gradient(&plan);
    }
}
