/* As in BLIS, a block of b, packed in panels, stays in L2 while bands of rows of `a` pass by. The
 * next band is prefetched meanwhile. */
#include "kernels/cpu/gemm/packed.h"

#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/simd/prefetch.h"

/* Processors with AVX-512 have an L2 of 1 MiB or more, and others as little as 256 KiB. */
#define BLOCK_FLOATS (LANES == 16 ? INT64_C(131072) : INT64_C(49152))
/* KC, in packed elements. */
#define DEPTH INT64_C(256)
/* Up to this depth, a bf16 result is summed in one pass. A deeper one keeps its partial sums in
 * f32, a part of the rows at a time. */
#define MAX_DEPTH (NATIVE_BF16 ? INT64_C(1024) : INT64_C(512))
#define F32_SUM_FLOATS (LANES == 16 ? INT64_C(589824) : INT64_C(262144))
#define BAND_ROWS (LANES * GEMM_MR)
#define BAND_FLOATS (BAND_ROWS * (MAX_DEPTH + LINE_FLOATS))

enum {
    PACKED_ROWS = 32,      /* of b, before the next panel's turn */
    PREFETCHING_BANDS = 2, /* share the next block of b; sooner, it would crowd the present one */
    PACKING_COST = 32,     /* of an element, in multiply-adds; half as much to read it in place */
};

typedef struct PackedBlock {
    Range rows, columns, depth;
} PackedBlock;

typedef struct PackedPlan {
    PackedGemm gemm;
    bool pairs;
    bool has_f32_sums;                        /* for a bf16 y of several depth blocks */
    int64_t max_rows, max_columns, max_depth; /* of a block */
    float *panels;                            /* each [packed depth, its width] */
    float *band;
    Matrix f32_sums;
} PackedPlan;

/* An even share, in whole units. */
static int64_t part_length(int64_t length, int64_t most, int64_t unit)
{
    return round_up(even_share(length, most / unit * unit), unit);
}

static PackedPlan plan_of(const PackedGemm *gemm, float *space)
{
    PackedPlan plan = {*gemm, .panels = space, .band = space + BLOCK_FLOATS};
    plan.pairs = NATIVE_BF16 && (gemm->a.view.pointer.bf16 || gemm->b.view.pointer.bf16);
    int64_t paired = plan.pairs ? 2 : 1;
    int64_t depth = packed_depth(gemm->depth, plan.pairs);
    bool rounds = gemm->y.pointer.bf16;
    plan.has_f32_sums = rounds && depth > MAX_DEPTH;
    depth = part_length(depth, rounds && !plan.has_f32_sums ? MAX_DEPTH : DEPTH, LINE_FLOATS);
    plan.max_depth = depth * paired;
    plan.max_columns = part_length(gemm->columns, BLOCK_FLOATS / depth, GEMM_NR);
    plan.max_rows = gemm->rows;
    if (plan.has_f32_sums) {
        plan.f32_sums = (Matrix){plan.band + BAND_FLOATS, odd_lines(plan.max_columns)};
        plan.max_rows = part_length(gemm->rows, F32_SUM_FLOATS / plan.f32_sums.stride, GEMM_MR);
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
    const PackedGemm *gemm = &plan->gemm;
    bool more = next_part(&block.depth, gemm->depth, plan->max_depth) ||
                next_part(&block.columns, gemm->columns, plan->max_columns) ||
                next_part(&block.rows, gemm->rows, plan->max_rows);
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
    const Operand b = plan->gemm.b;
    int64_t step = b.transposed ? block.depth.count : PACKED_ROWS;
    int64_t depth = packed_depth(block.depth.count, plan->pairs);
    for (int64_t k = 0; k < block.depth.count; k += step) {
        for (int64_t c = 0, width; c < block.columns.count; c += width) {
            width = panel_width(block.columns.count - c);
            Matrix panel = {plan->panels + c * depth + packed_depth(k, plan->pairs) * width, width};
            if (b.transposed)
                pack_transposed(panel,
                                operand_from(b, block.depth.first + k, block.columns.first + c),
                                smaller(step, block.depth.count - k),
                                smaller(width, block.columns.count - c), plan->pairs);
            else
                pack_kn(panel, operand_from(b, block.depth.first + k, block.columns.first + c),
                        smaller(step, block.depth.count - k),
                        smaller(width, block.columns.count - c), plan->pairs);
        }
    }
}

/* Rows of the right type are used in place, if their pairs are whole. */
static LeftOperand view_band(const PackedPlan *plan, PackedBlock band)
{
    const Operand a = plan->gemm.a;
    MatrixView from = operand_from(a, band.rows.first, band.depth.first);
    /* Steps of two vectors are too short to bring in a new line of `a` each. */
    if (a.transposed && LANES < 16) {
        const Matrix transposed = {plan->band, odd_lines(band.depth.count)};
        int64_t stored_rows = band.depth.count;
        int64_t stored_columns = band.rows.count;
        pack_transposed(transposed, from, stored_columns, stored_rows, false);
        return (LeftOperand){transposed.data, .row_stride = transposed.stride, .depth_stride = 1};
    }
    if (a.transposed) {
        int64_t stride = round_up(band.rows.count, LANES);
        pack_kn((Matrix){plan->band, stride}, from, band.depth.count, band.rows.count, plan->pairs);
        return (LeftOperand){plan->band, .row_stride = 1, .depth_stride = stride};
    }
    bool whole = (from.stride | band.depth.count) % 2 == 0 && (uintptr_t)from.pointer.data % 4 == 0;
    if (plan->pairs ? from.pointer.bf16 && whole : !from.pointer.bf16)
        return (LeftOperand){from.pointer.data,
                             .row_stride = packed_depth(from.stride, plan->pairs),
                             .depth_stride = 1};
    int64_t stride = odd_lines(packed_depth(band.depth.count, plan->pairs));
    pack_nk((Matrix){plan->band, stride}, from, band.depth.count, band.rows.count, plan->pairs);
    return (LeftOperand){plan->band, .row_stride = stride, .depth_stride = 1};
}

/* The band that starts `first` rows into a block. */
static PackedBlock band_of(PackedBlock block, int64_t first)
{
    block.rows = (Range){block.rows.first + first, smaller(BAND_ROWS, block.rows.count - first)};
    return block;
}

static Prefetch prefetch_operand(Operand operand, Range rows, Range columns)
{
    return prefetch_of(operand_from(operand, rows.first, columns.first).pointer,
                       operand.view.stride, operand.transposed ? columns.count : rows.count,
                       operand.transposed ? rows.count : columns.count, 0);
}

/* Where a band's sums stay until their last block of depth. */
static MatrixView sums_of(const PackedPlan *plan, PackedBlock band)
{
    if (plan->has_f32_sums)
        return view_from(view_of(plan->f32_sums), band.rows.first % plan->max_rows, 0);
    return view_from(plan->gemm.y, band.rows.first, band.columns.first);
}

static void multiply_band(const PackedPlan *plan, PackedBlock band, Prefetch *prefetch)
{
    const PackedGemm *gemm = &plan->gemm;
    MatrixView addend = band.depth.first > 0
                            ? sums_of(plan, band)
                            : view_from(gemm->addend, band.rows.first, band.columns.first);
    MatrixView result = band.depth.first + band.depth.count < gemm->depth
                            ? sums_of(plan, band)
                            : view_from(gemm->y, band.rows.first, band.columns.first);
    MicroGemm part = {.a = view_band(plan, band),
                      .rows = band.rows.count,
                      .depth = packed_depth(band.depth.count, plan->pairs),
                      .prefetch = prefetch,
                      .pairs = plan->pairs,
                      .alpha = gemm->alpha};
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
    const PackedGemm *gemm = &plan->gemm;
    int64_t bands = divide_up(block.rows.count, BAND_ROWS);
    int64_t sharing = smaller(bands, PREFETCHING_BANDS);
    for (int64_t i = 0; i < bands; i++) {
        PackedBlock band = band_of(block, i * BAND_ROWS);
        PackedBlock coming = i + 1 < bands ? band_of(block, (i + 1) * BAND_ROWS) : band_of(next, 0);
        Prefetch prefetches[3] = {
            prefetch_operand(gemm->a, coming.rows, coming.depth),
            prefetch_operand((Operand){.view = sums_of(plan, coming)},
                             (Range){0, coming.rows.count}, (Range){0, coming.columns.count}),
        };
        if (i >= bands - sharing) {
            PackedBlock share = next;
            Range *lines = gemm->b.transposed ? &share.columns : &share.depth;
            Range part = range_part(lines->count, sharing, i - (bands - sharing));
            *lines = (Range){lines->first + part.first, part.count};
            prefetches[2] = prefetch_operand(gemm->b, share.depth, share.columns);
        }
        prefetch_chain(prefetches, 3,
                       divide_up(band.rows.count, GEMM_MR) *
                           divide_up(band.columns.count, GEMM_NR));
        multiply_band(plan, band, prefetches);
    }
}

static void multiply_blocks(const PackedGemm *gemm, float *space)
{
    const PackedPlan plan = plan_of(gemm, space);
    PackedBlock next = {{0, smaller(plan.max_rows, gemm->rows)},
                        {0, smaller(plan.max_columns, gemm->columns)},
                        {0, smaller(plan.max_depth, gemm->depth)}};
    while (next.rows.count > 0) {
        PackedBlock block = next;
        next = next_block(block, &plan);
        pack_panels(&plan, block);
        multiply_bands(&plan, block, next);
    }
}

typedef struct PackedPieces {
    const PackedGemm *gemm;
    Grid grid;
} PackedPieces;

/* Each piece is a GEMM of its own, over the whole depth. */
static void multiply_pieces(const void *context, Worker *worker)
{
    const PackedPieces *pieces = context;
    float *space =
        SCRATCH_NEW(&worker->scratch, float, BLOCK_FLOATS + BAND_FLOATS + F32_SUM_FLOATS);
    while (next_piece(worker)) {
        const GridPiece piece = grid_piece(&pieces->grid, worker->piece);
        PackedGemm part = *pieces->gemm;
        part.y = view_from(part.y, piece.rows.first, piece.columns.first);
        part.addend = view_from(part.addend, piece.rows.first, piece.columns.first);
        part.a.view = operand_from(part.a, piece.rows.first, 0);
        part.b.view = operand_from(part.b, 0, piece.columns.first);
        part.rows = piece.rows.count;
        part.columns = piece.columns.count;
        multiply_blocks(&part, space);
    }
}

void packed_multiply(CpuLaunch *launch, const PackedGemm *gemm)
{
    bool packs_a = gemm->a.transposed;
    const GridAxis rows = {gemm->rows, packs_a ? 2 * LINE_FLOATS : 2, PACKING_COST};
    const GridAxis columns = {gemm->columns, 4 * LINE_FLOATS,
                              packs_a ? PACKING_COST : PACKING_COST / 2};
    const PackedPieces pieces = {gemm, grid_of(launch, rows, columns, gemm->depth, 1)};
    for_each_piece(launch, pieces.grid.pieces, multiply_pieces, &pieces);
}
