/* A 1x1 convolution as GEMMs over tiles of pixels. The tile of one operand is loaded whole, and the
 * result is made and stored one panel of channels at a time, while that is in L1. Both gradients
 * come from one loading of g. */
#include "kernels/cpu/conv/fused.h"
#include "kernels/cpu/gemm/blocked.h"
#include "kernels/cpu/gemm/pairs.h"

/* Pixels in a tile. With a small weight, whose gradient is cheap to add to, half as many keep all
 * in L1. */
enum { TILE_PIXELS = 96, SMALL_WEIGHT = 8192 };

typedef struct Pointwise {
    FusedNorms *fused;
    bool pairs;
    int64_t depth, columns; /* channels of the operand that is loaded whole, and of the result */
    int64_t pixels, tile;   /* in a span, and in a tile */
    BlockedMatrix weight;   /* [depth, columns] */
    BlockedMatrix nk, kn;   /* a or g in both layouts of pairs.h; the same memory in f32 */
    BlockedMatrix panel;    /* of a, for the weight's gradient */
    BlockedMatrix result;   /* a panel of y or da */
    BlockedMatrix gradient;
    bool is_transposed; /* it is dw transposed, since the input has too few channels for a panel */
} Pointwise;

static Pointwise pointwise_of(FusedNorms *fused, Scratch *scratch)
{
    bool backward = fused->backward;
    Pointwise plan = {
        .fused = fused,
        .pairs = NATIVE_BF16 && fused->w.bf16,
        .depth = backward ? fused->out.channels : fused->in.channels,
        .columns = backward ? fused->in.channels : fused->out.channels,
        .pixels = image_floats(&fused->in) / fused->in.channels / fused->spans,
    };
    int64_t tile = plan.depth * plan.columns > SMALL_WEIGHT ? TILE_PIXELS : TILE_PIXELS / 2;
    int64_t tiles = larger(1, (plan.pixels + tile / 2) / tile);
    plan.tile = round_up(divide_up(plan.pixels, tiles), BLOCKED_MR);
    int64_t rows = packed_depth(plan.tile, plan.pairs);
    plan.weight = blocked_new(scratch, packed_depth(plan.depth, plan.pairs), plan.columns);
    plan.nk = blocked_new(scratch, rows, plan.depth);
    plan.result = blocked_new(scratch, plan.tile, BLOCKED_NR_VECTORS * LANES);
    if (!fused->dw.data)
        return plan;
    plan.kn = plan.pairs ? blocked_new(scratch, rows, plan.depth) : plan.nk;
    plan.panel = plan.result;
    plan.is_transposed = plan.columns <= 2 * LANES && plan.columns < plan.depth;
    plan.gradient = plan.is_transposed ? blocked_new(scratch, plan.columns, plan.depth)
                                       : blocked_new(scratch, plan.depth, plan.columns);
    return plan;
}

static void pack_weight(const Pointwise *plan, Range columns)
{
    const FusedNorms *fused = plan->fused;
    const MatrixView w = {fused->w, fused->in.channels};
    for (int64_t c = columns.first; c < columns.first + columns.count; c += LANES) {
        Matrix block = blocked_first(blocked_from(plan->weight, c));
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
        .y = blocked_from(plan->gradient, columns.first),
        .a = plan->is_transposed ? plan->panel : plan->kn,
        .b = plan->is_transposed ? plan->kn : plan->panel,
        .rows = plan->is_transposed ? columns.count : plan->depth,
        .columns = plan->is_transposed ? plan->depth : columns.count,
        .depth = packed_depth(pixels.count, plan->pairs),
        .transposed = true,
        .pairs = plan->pairs,
        .add = pixels.first > 0,
        .prefetch = plan->fused->prefetches,
    });
}

/* Some channels of y or of da. */
static void convolve(const Pointwise *plan, Range pixels, Range columns)
{
    FusedNorms *fused = plan->fused;
    if (pixels.first == 0)
        pack_weight(plan, columns);
    blocked_multiply(&(BlockedGemm){
        .y = plan->result,
        .a = plan->nk,
        .b = blocked_from(plan->weight, columns.first),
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

/* Each block of a GEMM prefetches once. */
static int64_t tile_work(const Pointwise *plan)
{
    int64_t panels = divide_up(plan->columns, BLOCKED_NR_VECTORS * LANES);
    int64_t vectors = divide_up(plan->depth, LANES) + divide_up(plan->columns, LANES);
    int64_t rows = plan->tile * panels;
    if (plan->fused->dw.data) {
        vectors += divide_up(plan->columns, LANES);
        rows += plan->is_transposed
                    ? plan->columns * divide_up(plan->depth, BLOCKED_NR_VECTORS * LANES)
                    : plan->depth * panels;
    }
    return vectors * plan->tile + rows / BLOCKED_MR * WORK_PER_PREFETCH;
}

static void run_tile(const Pointwise *plan, Range pixels)
{
    FusedNorms *fused = plan->fused;
    Range next = {pixels.first + pixels.count, plan->tile};
    fused_plan_prefetch(fused, next, next, tile_work(plan));
    load(plan, plan->nk, plan->kn, fused->backward ? OPERAND_GRADIENT : OPERAND_INPUT, pixels,
         (Range){0, plan->depth});
    for (Range columns = {0}; columns.first < plan->columns; columns.first += columns.count) {
        columns.count = blocked_panel(plan->columns - columns.first);
        if (fused->dw.data)
            add_weight_gradient(plan, pixels, columns);
        if (!fused->backward || fused->needs_da)
            convolve(plan, pixels, columns);
    }
}

static void store_gradient(const Pointwise *plan)
{
    const Matrix dw = {plan->fused->dw.data, plan->columns};
    for (int64_t k = 0; k < plan->depth; k += LANES) {
        int64_t rows = smaller(LANES, plan->depth - k);
        if (plan->is_transposed) {
            matrix_transpose((Matrix){matrix_at(dw, k, 0), dw.stride},
                             blocked_first(blocked_from(plan->gradient, k)), plan->columns, rows);
            continue;
        }
        for (int64_t row = k; row < k + rows; row++) {
            const float *from = plan->gradient.data + row * LANES;
            for (int64_t c = 0; c < plan->columns; c += LANES, from += plan->gradient.pitch)
                vector_store(matrix_at(dw, row, c), vector_load(from, LANES), plan->columns - c);
        }
    }
}

void pointwise_run(FusedNorms *fused, Scratch *scratch)
{
    const Pointwise plan = pointwise_of(fused, scratch);
    if (!scratch->base)
        return;
    for (int64_t span = 0; span < fused->spans; span++) {
        fused_start_span(fused, span);
        for (int64_t first = 0; first < plan.pixels; first += plan.tile)
            run_tile(&plan,
                     (Range){span * plan.pixels + first, smaller(plan.tile, plan.pixels - first)});
        fused_end_span(fused, span);
    }
    if (fused->dw.data)
        store_gradient(&plan);
}
