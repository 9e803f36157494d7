/* A block of b, packed in panels, stays in the second cache while bands of `a` pass by. The next
 * band's memory is fetched meanwhile. */
#include "kernels/cpu/gemm/packed.h"

#include "kernels/cpu/gemm/methods.h"
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/simd/prefetch.h"

/* Processors with AVX-512 have a second cache of 1 MiB or more, and others as little as 256 KiB. */
#define BLOCK_FLOATS (LANES == 16 ? INT64_C(131072) : INT64_C(49152))
/* Depths are packed ones. */
#define DEPTH INT64_C(256)
/* Up to here, a bf16 result is summed at one go. A deeper one waits in f32, a part at a time. */
#define MAX_DEPTH (LANES == 16 ? INT64_C(1024) : INT64_C(512))
#define WAITING_FLOATS (LANES == 16 ? INT64_C(589824) : INT64_C(262144))
#define BAND_ROWS (LANES * BLOCK_ROWS)
#define BAND_FLOATS (BAND_ROWS * (MAX_DEPTH + LINE_FLOATS))

enum {
    PACKED_ROWS = 32,   /* of b, before the next panel's turn */
    FETCHING_BANDS = 2, /* share the next block of b; sooner, it would crowd the present one */
};

typedef struct PackedBlock {
    Range rows, columns, depth;
} PackedBlock;

typedef struct PackedPlan {
    PackedProduct product;
    bool pairs;
    bool waits;                                  /* sums do, between blocks of depth */
    int64_t most_rows, most_columns, most_depth; /* of a block */
    float *panels;                               /* each [packed depth, its width] */
    float *band;
    Matrix waiting;
} PackedPlan;

float *packed_space_new(Scratch *scratch)
{
    return SCRATCH_NEW(scratch, float, BLOCK_FLOATS + BAND_FLOATS + WAITING_FLOATS);
}

/* An even share, in whole units. */
static int64_t part_length(int64_t length, int64_t most, int64_t unit)
{
    return round_up(even_share(length, most / unit * unit), unit);
}

static PackedPlan plan_of(const PackedProduct *product, float *space)
{
    PackedPlan plan = {*product, .panels = space, .band = space + BLOCK_FLOATS};
    plan.pairs = NATIVE_BF16 && (product->a.view.pointer.bf16 || product->b.view.pointer.bf16);
    int64_t paired = plan.pairs ? 2 : 1;
    int64_t depth = packed_depth(product->depth, plan.pairs);
    bool rounds = product->y.pointer.bf16;
    plan.waits = rounds && depth > MAX_DEPTH;
    depth = part_length(depth, rounds && !plan.waits ? MAX_DEPTH : DEPTH, LINE_FLOATS);
    plan.most_depth = depth * paired;
    plan.most_columns = part_length(product->columns, BLOCK_FLOATS / depth, WIDE_PANEL);
    plan.most_rows = product->rows;
    if (plan.waits) {
        plan.waiting = (Matrix){plan.band + BAND_FLOATS, odd_lines(plan.most_columns)};
        plan.most_rows =
            part_length(product->rows, WAITING_FLOATS / plan.waiting.stride, BLOCK_ROWS);
    }
    return plan;
}

/* Goes round to the first part after the last, and then returns false. */
static bool next_part(Range *part, int64_t length, int64_t most)
{
    int64_t first = (part->first + part->count) % length;
    *part = (Range){first, smaller(most, length - first)};
    return first > 0;
}

/* After the last comes a zeroed one. */
static PackedBlock next_block(PackedBlock block, const PackedPlan *plan)
{
    const PackedProduct *product = &plan->product;
    bool more = next_part(&block.depth, product->depth, plan->most_depth) ||
                next_part(&block.columns, product->columns, plan->most_columns) ||
                next_part(&block.rows, product->rows, plan->most_rows);
    return more ? block : (PackedBlock){0};
}

static MatrixView operand_from(Operand operand, int64_t row, int64_t column)
{
    return operand.transposed ? view_from(operand.view, column, row)
                              : view_from(operand.view, row, column);
}

static void pack_panels(const PackedPlan *plan, PackedBlock block)
{
    /* Memory is read faster along its rows, so a few of those are spread over all the panels. */
    const Operand b = plan->product.b;
    int64_t step = b.transposed ? block.depth.count : PACKED_ROWS;
    int64_t depth = packed_depth(block.depth.count, plan->pairs);
    for (int64_t k = 0; k < block.depth.count; k += step) {
        for (int64_t c = 0, width; c < block.columns.count; c += width) {
            width = panel_width(block.columns.count - c);
            Matrix panel = {plan->panels + c * depth + packed_depth(k, plan->pairs) * width, width};
            (b.transposed ? pack_turned : pack_down)(
                panel, operand_from(b, block.depth.first + k, block.columns.first + c),
                smaller(step, block.depth.count - k), smaller(width, block.columns.count - c),
                plan->pairs);
        }
    }
}

/* Rows of the right type serve where they lie, if their pairs are whole. */
static Factor view_band(const PackedPlan *plan, PackedBlock band)
{
    const Operand a = plan->product.a;
    MatrixView from = operand_from(a, band.rows.first, band.depth.first);
    /* Steps of two vectors are too short to bring in a new line of `a` each. */
    if (a.transposed && LANES < 16) {
        const Matrix turned = {plan->band, odd_lines(band.depth.count)};
        int64_t stored_rows = band.depth.count;
        int64_t stored_columns = band.rows.count;
        pack_turned(turned, from, stored_columns, stored_rows, false);
        return (Factor){turned.data, .row_stride = turned.stride, .depth_stride = 1};
    }
    if (a.transposed) {
        int64_t stride = round_up(band.rows.count, LANES);
        pack_down((Matrix){plan->band, stride}, from, band.depth.count, band.rows.count,
                  plan->pairs);
        return (Factor){plan->band, .row_stride = 1, .depth_stride = stride};
    }
    bool whole = (from.stride | band.depth.count) % 2 == 0 && (uintptr_t)from.pointer.data % 4 == 0;
    if (plan->pairs ? from.pointer.bf16 && whole : !from.pointer.bf16)
        return (Factor){from.pointer.data, .row_stride = packed_depth(from.stride, plan->pairs),
                        .depth_stride = 1};
    int64_t stride = odd_lines(packed_depth(band.depth.count, plan->pairs));
    pack_along((Matrix){plan->band, stride}, from, band.depth.count, band.rows.count, plan->pairs);
    return (Factor){plan->band, .row_stride = stride, .depth_stride = 1};
}

/* The band that starts `first` rows into a block. */
static PackedBlock band_of(PackedBlock block, int64_t first)
{
    block.rows = (Range){block.rows.first + first, smaller(BAND_ROWS, block.rows.count - first)};
    return block;
}

static Prefetch fetch_operand(Operand operand, Range rows, Range columns)
{
    Prefetch fetch = fetch_of(operand_from(operand, rows.first, columns.first).pointer,
                              operand.view.stride, operand.transposed ? columns.count : rows.count,
                              operand.transposed ? rows.count : columns.count, 0);
    fetch.firm = true;
    return fetch;
}

/* Where a band's sums stay until their last block of depth. */
static MatrixView sums_of(const PackedPlan *plan, PackedBlock band)
{
    if (plan->waits)
        return view_from(view_of(plan->waiting), band.rows.first % plan->most_rows, 0);
    return view_from(plan->product.y, band.rows.first, band.columns.first);
}

static void multiply_band(const PackedPlan *plan, PackedBlock band, Prefetch *fetch)
{
    const PackedProduct *product = &plan->product;
    MatrixView addend = band.depth.first > 0
                            ? sums_of(plan, band)
                            : view_from(product->addend, band.rows.first, band.columns.first);
    MatrixView result = band.depth.first + band.depth.count < product->depth
                            ? sums_of(plan, band)
                            : view_from(product->y, band.rows.first, band.columns.first);
    MicroGemm part = {.a = view_band(plan, band),
                      .rows = band.rows.count,
                      .depth = packed_depth(band.depth.count, plan->pairs),
                      .fetch = fetch,
                      .pairs = plan->pairs};
    for (int64_t c = 0; c < band.columns.count; c += part.b.stride) {
        part.b = (Matrix){plan->panels + c * part.depth, panel_width(band.columns.count - c)};
        part.columns = smaller(part.b.stride, band.columns.count - c);
        part.addend = view_from(addend, 0, c);
        part.result = view_from(result, 0, c);
        matrix_multiply(&part);
    }
}

static void multiply_bands(const PackedPlan *plan, PackedBlock block, PackedBlock next)
{
    const PackedProduct *product = &plan->product;
    int64_t bands = divide_up(block.rows.count, BAND_ROWS);
    int64_t sharing = smaller(bands, FETCHING_BANDS);
    for (int64_t i = 0; i < bands; i++) {
        PackedBlock band = band_of(block, i * BAND_ROWS);
        PackedBlock coming = i + 1 < bands ? band_of(block, (i + 1) * BAND_ROWS) : band_of(next, 0);
        Prefetch fetches[3] = {
            fetch_operand(product->a, coming.rows, coming.depth),
            fetch_operand((Operand){.view = sums_of(plan, coming)}, (Range){0, coming.rows.count},
                          (Range){0, coming.columns.count}),
        };
        if (i >= bands - sharing) {
            PackedBlock share = next;
            Range *lines = product->b.transposed ? &share.columns : &share.depth;
            Range part = range_part(lines->count, sharing, i - (bands - sharing));
            *lines = (Range){lines->first + part.first, part.count};
            fetches[2] = fetch_operand(product->b, share.depth, share.columns);
        }
        fetch_chain(fetches, 3,
                    divide_up(band.rows.count, BLOCK_ROWS) *
                        divide_up(band.columns.count, WIDE_PANEL));
        multiply_band(plan, band, fetches);
    }
}

void packed_multiply(const PackedProduct *product, float *space)
{
    const PackedPlan plan = plan_of(product, space);
    PackedBlock next = {{0, smaller(plan.most_rows, product->rows)},
                        {0, smaller(plan.most_columns, product->columns)},
                        {0, smaller(plan.most_depth, product->depth)}};
    while (next.rows.count > 0) {
        PackedBlock block = next;
        next = next_block(block, &plan);
        pack_panels(&plan, block);
        multiply_bands(&plan, block, next);
    }
}

static int64_t packed_scratch_bytes(const Call *call)
{
    (void)call;
    Scratch scratch = {0};
    packed_space_new(&scratch);
    return scratch.bytes;
}

/* A vector is the same for every row. */
static MatrixView view_of_tensor(const Tensor *tensor)
{
    return (MatrixView){typed_of(tensor),
                        tensor->shape.rank > 1 ? shape_columns(tensor->shape) : 0};
}

static void run_packed(const Call *call, void *scratch)
{
    const MatmulParameters *parameters = call->parameters;
    const Tensor *y = &call->out[0];
    packed_multiply(
        &(PackedProduct){view_of_tensor(y),
                         {view_of_tensor(&call->in[0]), parameters->transpose_a},
                         {view_of_tensor(&call->in[1]), parameters->transpose_b},
                         .rows = shape_rows(y->shape),
                         .columns = shape_columns(y->shape),
                         .depth = shape_elements(call->in[0].shape) / shape_rows(y->shape),
                         .addend = view_of_tensor(&call->in[2])},
        scratch);
}

CPU_KERNEL(packed) = {.run = run_packed, .scratch_bytes = packed_scratch_bytes};
