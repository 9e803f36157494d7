/* A convolution's weight gradient, transposed, as a GEMM of the transposed patches and dy. The
 * pixels are its depth (K), so a pair of bf16 is the same pixel of two samples. */
#include "kernels/cpu/conv/methods.h"
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/simd/partial_sums.h"

#include <assert.h>

enum {
    /* Each region adds to all the sums. More than this lie outside L2. */
    MAX_L2_SUMS = 96 * 1024,
    SMALL_REGION = 128,
    LARGE_REGION = 512,
    FEW_TAPS = 64,     /* so little work for each pixel needs a large region too */
    MAX_IN_PLACE = 64, /* channels; a panel of a wider dy would map to few cache sets */
    BAND_TAPS = 192,   /* the rows of one GEMM */
    COPY_TAPS = 384,   /* a cut between taps copies x and dy again, which costs as much as these */
    MIN_SLICE_PIXELS = 1024,
};

typedef struct PatchesWgradPlan {
    Patches patches;
    int64_t taps; /* the weights of one output channel */
    bool sums_fit_l2;
    PartialSums dw; /* by slices of the regions */
    Grid grid;      /* of taps by output channels */
    /* A thread's own. */
    GridPiece piece;
    Range regions;
    int32_t *tap_offsets;
    float *dy;         /* [pixels, panel] */
    float *sums;       /* [taps, panel] for each panel; with only one region, just one band */
    Matrix transposed; /* [panel, band] */
} PatchesWgradPlan;

static PatchesWgradPlan plan_of(const Call *call, CpuLaunch *launch)
{
    Shape dw = call->out[0].shape;
    PatchesWgradPlan plan = {.taps = shape_elements(dw) / dw.dims[0]};
    plan.sums_fit_l2 = plan.taps * round_up(dw.dims[0], LINE_FLOATS) <= MAX_L2_SUMS;
    plan.patches =
        patches_new(call, NATIVE_BF16 && dw.type == TYPE_BF16 ? PAIRED_SAMPLES : UNPAIRED,
                    plan.sums_fit_l2 && plan.taps > FEW_TAPS ? SMALL_REGION : LARGE_REGION);
    int64_t pixels = shape_rows(call->in[0].shape);
    int64_t least = divide_up(MIN_SLICE_PIXELS, plan.patches.pixels);
    plan.dw =
        partial_sums_new(launch, &call->out[0], slices_for(plan.patches.regions, least), false);
    plan.grid = grid_of(launch, (GridAxis){plan.taps, 3 * LINE_FLOATS, COPY_TAPS},
                        patches_channel_axis(&plan.patches.loop), pixels, plan.dw.slices);
    return plan;
}

static void take_scratch(PatchesWgradPlan *plan, Scratch *scratch)
{
    const GridPiece largest = grid_piece(&plan->grid, 0);
    int64_t sums =
        largest.rows.count * patches_padded_channels(&plan->patches.loop, largest.columns.count);
    patches_take_scratch(&plan->patches, scratch);
    plan->tap_offsets = SCRATCH_NEW(scratch, int32_t, plan->taps);
    plan->dy = SCRATCH_NEW(scratch, float, plan->patches.pixels *GEMM_NR);
    plan->sums =
        SCRATCH_NEW(scratch, float, plan->patches.regions > 1 ? sums : BAND_TAPS * GEMM_NR);
    plan->transposed = matrix_new(scratch, GEMM_NR, BAND_TAPS);
}

static void locate_taps(const PatchesWgradPlan *plan)
{
    const ConvLoop *loop = &plan->patches.loop;
    int32_t *offset = plan->tap_offsets;
    for (int64_t r = 0; r < loop->window.size[0]; r++)
        for (int64_t s = 0; s < loop->window.size[1]; s++)
            for (int64_t c = 0; c < loop->in.channels / loop->groups; c++)
                *offset++ = (int32_t)(image_offset(&plan->patches.copy, 0, r * loop->dilation[0],
                                                   s * loop->dilation[1]) +
                                      c);
}

/* Makes a region's dy, for a panel of output channels, the B operand of `gemm`. */
static void take_dy(MicroGemm *gemm, const PatchesWgradPlan *plan, PatchRegion region,
                    Range out_channels)
{
    const Patches *patches = &plan->patches;
    const Image *dy = &patches->loop.out;
    const MatrixView all = {{dy->data, patches->loop.bf16}, dy->channels};
    int64_t pixels = region.lines.count * dy->width;
    MatrixView from =
        view_from(all, (region.samples.first * dy->height + region.lines.first) * dy->width,
                  out_channels.first);
    gemm->columns = out_channels.count;
    gemm->pairs = patches->pairing == PAIRED_SAMPLES;
    gemm->depth = packed_depth(region.samples.count, gemm->pairs) * pixels;
    if (!all.pointer.bf16 && dy->channels <= MAX_IN_PLACE) {
        gemm->b = (Matrix){from.pointer.data, from.stride};
        return;
    }
    Matrix to = gemm->b = (Matrix){plan->dy, round_up(out_channels.count, LANES)};
    for (int64_t n = 0; n < region.samples.count; n += gemm->pairs ? 2 : 1) {
        pack_pixels(to, view_from(from, n * pixels, 0), pixels, out_channels.count,
                    patches->pairing, n + 1 < region.samples.count ? image_offset(dy, 1, 0, 0) : 0);
        to.data += pixels * to.stride;
    }
}

static void sum_panel(const PatchesWgradPlan *plan, float *sums, int64_t index, Range out_channels,
                      Prefetch *input)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    const Range taps = plan->piece.rows;
    const MatrixView dw = {partial_sums_of(&plan->dw, plan->piece.slice), plan->taps};
    bool last = index == plan->regions.first + plan->regions.count - 1;
    int64_t group = out_channels.first / (loop->out.channels / loop->groups);
    MicroGemm gemm = {.a = {patches->copy.data + group * (loop->in.channels / loop->groups),
                            .depth_offsets = patches->pixel_offsets},
                      .y.stride = round_up(out_channels.count, LANES),
                      .add = index > plan->regions.first};
    take_dy(&gemm, plan, patches_region(patches, index), out_channels);
    for (int64_t done = 0; done < taps.count; done += BAND_TAPS) {
        gemm.rows = smaller(BAND_TAPS, taps.count - done);
        gemm.a.row_offsets = plan->tap_offsets + taps.first + done;
        gemm.y.data = patches->regions > 1 ? sums + done * gemm.y.stride : sums;
        MatrixView to = view_from(dw, out_channels.first, taps.first + done);
        Prefetch result = prefetch_of(to.pointer, to.stride, out_channels.count, gemm.rows, 0);
        prefetch_chain(&result, 1, divide_up(gemm.rows, GEMM_MR));
        gemm.prefetch = last ? &result : input;
        matrix_multiply(&gemm);
        if (!last)
            continue;
        pack_transposed(plan->transposed, view_of(gemm.y), gemm.y.stride, gemm.rows, false);
        typed_copy_rows(to.pointer, to.stride, typed_of_floats(plan->transposed.data),
                        plan->transposed.stride, out_channels.count, gemm.rows);
    }
}

static void sum_region(const PatchesWgradPlan *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const Range taps = plan->piece.rows;
    const Range channels = plan->piece.columns;
    patches_copy(patches, index);
    Prefetch input = patches_prefetch(patches, index + 1);
    prefetch_chain(&input, 1, divide_up(taps.count, GEMM_MR) * divide_up(channels.count, GEMM_NR));
    float *sums = plan->sums;
    for (int64_t first = channels.first, end = first + channels.count; first < end;) {
        const Range panel = patches_panel(&patches->loop, first, end);
        sum_panel(plan, sums, index, panel, plan->sums_fit_l2 ? &input : NULL);
        if (patches->regions > 1)
            sums += taps.count * round_up(panel.count, LANES);
        first += panel.count;
    }
}

static void sum_slices(const void *context, Worker *worker)
{
    PatchesWgradPlan plan = *(const PatchesWgradPlan *)context;
    take_scratch(&plan, &worker->scratch);
    while (next_piece(worker)) {
        assert(plan.tap_offsets);
        if (worker->is_first)
            locate_taps(&plan);
        plan.piece = grid_piece(&plan.grid, worker->piece);
        plan.regions = range_part(plan.patches.regions, plan.dw.slices, plan.piece.slice);
        for (int64_t i = 0; i < plan.regions.count; i++)
            sum_region(&plan, plan.regions.first + i);
    }
}

void CPU_KERNEL(patches_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    const PatchesWgradPlan plan = plan_of(call, launch);
    for_each_piece(launch, plan.grid.pieces, sum_slices, &plan);
    partial_sums_combine(launch, &plan.dw);
}
