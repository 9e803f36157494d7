/* A 1x1 convolution as products over tiles of pixels. The tile of one factor is loaded whole, and
 * the result is made and stored one panel of channels at a time, while that is in the first cache.
 * Both gradients come from one loading of g. */
#include "kernels/cpu/conv/fused.h"
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/gemm/strips.h"

/* Pixels in a tile. With a small filter, whose gradient is cheap to add to, half as many keep all
 * in the first cache. */
enum { TILE_PIXELS = 96, SMALL_FILTER = 8192 };

typedef struct Pointwise {
    FusedNorms *fused;
    bool pairs;
    int64_t depth, columns; /* channels of the factor that is loaded whole, and of the result */
    int64_t pixels, tile;   /* in a span, and in a tile */
    Strips filter;          /* [depth, columns] */
    Strips along, down;     /* a or g, paired each way; as floats, both are one */
    Strips panel;           /* of a, for the filter's gradient */
    Strips result;          /* a panel of y or da */
    Strips gradient;
    bool is_turned; /* it is dw transposed, since the input has too few channels for a panel */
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
    int64_t tile = plan.depth * plan.columns > SMALL_FILTER ? TILE_PIXELS : TILE_PIXELS / 2;
    int64_t tiles = larger(1, (plan.pixels + tile / 2) / tile);
    plan.tile = round_up(divide_up(plan.pixels, tiles), STRIP_ROWS);
    int64_t rows = packed_depth(plan.tile, plan.pairs);
    plan.filter = strips_new(scratch, packed_depth(plan.depth, plan.pairs), plan.columns);
    plan.along = strips_new(scratch, rows, plan.depth);
    plan.result = strips_new(scratch, plan.tile, STRIP_VECTORS * LANES);
    if (!fused->dw.data)
        return plan;
    plan.down = plan.pairs ? strips_new(scratch, rows, plan.depth) : plan.along;
    plan.panel = plan.result;
    plan.is_turned = plan.columns <= 2 * LANES && plan.columns < plan.depth;
    plan.gradient = plan.is_turned ? strips_new(scratch, plan.columns, plan.depth)
                                   : strips_new(scratch, plan.depth, plan.columns);
    return plan;
}

static void pack_filter(const Pointwise *plan, Range columns)
{
    const FusedNorms *fused = plan->fused;
    const MatrixView w = {fused->w, fused->in.channels};
    for (int64_t c = columns.first; c < columns.first + columns.count; c += LANES) {
        Matrix strip = strips_matrix(strips_from(plan->filter, c));
        int64_t count = smaller(LANES, plan->columns - c);
        if (fused->backward)
            pack_down(strip, view_from(w, 0, c), plan->depth, count, plan->pairs);
        else
            pack_turned(strip, view_from(w, c, 0), plan->depth, count, plan->pairs);
    }
}

static void load(const Pointwise *plan, Strips along, Strips down, Side side, Range pixels,
                 Range channels)
{
    for (int64_t c = 0; c < channels.count; c += LANES) {
        Strip strip = {pixels.first, channels.first + c, 1, pixels.count,
                       .data = strips_from(down, c).data};
        if (plan->pairs) {
            fused_load_pairs(plan->fused, side, &strip, strips_from(along, c).data);
        } else {
            strip.data = strips_from(along.data ? along : down, c).data;
            fused_load(plan->fused, side, &strip);
        }
    }
}

/* The filter's gradient for some channels of the input. */
static void correlate(const Pointwise *plan, Range pixels, Range columns)
{
    load(plan, (Strips){0}, plan->panel, SIDE_A, pixels, columns);
    strips_multiply(&(StripProduct){
        .y = strips_from(plan->gradient, columns.first),
        .a = plan->is_turned ? plan->panel : plan->down,
        .b = plan->is_turned ? plan->down : plan->panel,
        .rows = plan->is_turned ? columns.count : plan->depth,
        .columns = plan->is_turned ? plan->depth : columns.count,
        .depth = packed_depth(pixels.count, plan->pairs),
        .transposed = true,
        .pairs = plan->pairs,
        .add = pixels.first > 0,
        .fetch = plan->fused->fetches,
    });
}

/* Some channels of y or of da. */
static void convolve(const Pointwise *plan, Range pixels, Range columns)
{
    FusedNorms *fused = plan->fused;
    if (pixels.first == 0)
        pack_filter(plan, columns);
    strips_multiply(&(StripProduct){
        .y = plan->result,
        .a = plan->along,
        .b = strips_from(plan->filter, columns.first),
        .rows = pixels.count,
        .columns = columns.count,
        .depth = packed_depth(plan->depth, plan->pairs),
        .pairs = plan->pairs,
        .fetch = fused->fetches,
    });
    for (int64_t c = 0; c < columns.count; c += LANES) {
        Strip strip = {pixels.first, columns.first + c, 1, pixels.count,
                       .data = strips_from(plan->result, c).data};
        (fused->backward ? fused_store_dx : fused_store_y)(fused, &strip);
    }
}

/* Each block of a product fetches once. */
static int64_t tile_work(const Pointwise *plan)
{
    int64_t panels = divide_up(plan->columns, STRIP_VECTORS * LANES);
    int64_t vectors = divide_up(plan->depth, LANES) + divide_up(plan->columns, LANES);
    int64_t rows = plan->tile * panels;
    if (plan->fused->dw.data) {
        vectors += divide_up(plan->columns, LANES);
        rows += plan->is_turned ? plan->columns * divide_up(plan->depth, STRIP_VECTORS * LANES)
                                : plan->depth * panels;
    }
    return vectors * plan->tile + rows / STRIP_ROWS * WORK_PER_FETCH;
}

static void run_tile(const Pointwise *plan, Range pixels)
{
    FusedNorms *fused = plan->fused;
    Range next = {pixels.first + pixels.count, plan->tile};
    fused_expect(fused, next, next, tile_work(plan));
    load(plan, plan->along, plan->down, fused->backward ? SIDE_G : SIDE_A, pixels,
         (Range){0, plan->depth});
    for (Range columns = {0}; columns.first < plan->columns; columns.first += columns.count) {
        columns.count = strips_panel(plan->columns - columns.first);
        if (fused->dw.data)
            correlate(plan, pixels, columns);
        if (!fused->backward || fused->needs_da)
            convolve(plan, pixels, columns);
    }
}

static void store_gradient(const Pointwise *plan)
{
    const Matrix dw = {plan->fused->dw.data, plan->columns};
    for (int64_t k = 0; k < plan->depth; k += LANES) {
        int64_t rows = smaller(LANES, plan->depth - k);
        if (plan->is_turned) {
            matrix_transpose((Matrix){matrix_at(dw, k, 0), dw.stride},
                             strips_matrix(strips_from(plan->gradient, k)), plan->columns, rows);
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
