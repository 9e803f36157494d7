/* A convolution's weight gradient, transposed, as a GEMM of the transposed patches and dy. The
 * pixels are its depth (K), so a pair of bf16 is the same pixel of two samples. */
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/gemm/methods.h"

#include <assert.h>

enum {
    /* Each region adds to all the sums. More than this lie outside L2. */
    MAX_L2_SUMS = 96 * 1024,
    SMALL_REGION = 8 * LANES,
    LARGE_REGION = 32 * LANES,
    FEW_TAPS = 64,     /* so little work for each pixel needs a large region too */
    MAX_IN_PLACE = 64, /* channels; a panel of a wider dy would map to few cache sets */
    SLICE_TAPS = 192,  /* the rows of one GEMM */
};

typedef struct PatchesWgradPlan {
    Patches patches;
    int64_t taps; /* the weights of one output channel */
    bool sums_fit_l2;
    int32_t *tap_offsets;
    float *dy;         /* [pixels, panel] */
    float *sums;       /* [taps, panel] for each panel; with only one region, just one slice */
    Matrix transposed; /* [panel, slice] */
    int64_t scratch_bytes;
} PatchesWgradPlan;

static PatchesWgradPlan plan_of(const Call *call, void *memory)
{
    Shape dw = call->out[0].shape;
    PatchesWgradPlan plan = {.taps = shape_elements(dw) / dw.dims[0]};
    int64_t sums = plan.taps * round_up(dw.dims[0], LANES);
    plan.sums_fit_l2 = sums <= MAX_L2_SUMS;
    Scratch scratch = {.base = memory};
    plan.patches =
        patches_new(&scratch, call, NATIVE_BF16 && dw.type == TYPE_BF16 ? PAIRED_SAMPLES : UNPAIRED,
                    plan.sums_fit_l2 && plan.taps > FEW_TAPS ? SMALL_REGION : LARGE_REGION);
    plan.tap_offsets = SCRATCH_NEW(&scratch, int32_t, plan.taps);
    plan.dy = SCRATCH_NEW(&scratch, float, plan.patches.pixels *GEMM_NR);
    plan.sums =
        SCRATCH_NEW(&scratch, float, plan.patches.regions > 1 ? sums : SLICE_TAPS * GEMM_NR);
    plan.transposed = matrix_new(&scratch, GEMM_NR, SLICE_TAPS);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t patches_weight_scratch_bytes(const Call *call)
{
    return plan_of(call, NULL).scratch_bytes;
}

static void locate_taps(const PatchesWgradPlan *plan)
{
    const ConvLoop *loop = &plan->patches.loop;
    int32_t *offset = plan->tap_offsets;
    for (int64_t r = 0; r < loop->window.size[0]; r++)
        for (int64_t s = 0; s < loop->window.size[1]; s++)
            for (int64_t c = 0; c < loop->in.channels; c++)
                *offset++ = (int32_t)(image_offset(&plan->patches.copy, 0, r, s) + c);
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

static void sum_panel(const PatchesWgradPlan *plan, int64_t index, Range out_channels,
                      Prefetch *input)
{
    const Patches *patches = &plan->patches;
    const MatrixView dw = {{patches->loop.w, patches->loop.bf16}, plan->taps};
    bool last = index == patches->regions - 1;
    MicroGemm gemm = {.a = {patches->copy.data, .depth_offsets = patches->pixel_offsets},
                      .y.stride = round_up(out_channels.count, LANES),
                      .add = index > 0};
    take_dy(&gemm, plan, patches_region(patches, index), out_channels);
    for (int64_t first = 0; first < plan->taps; first += SLICE_TAPS) {
        gemm.rows = smaller(SLICE_TAPS, plan->taps - first);
        gemm.a.row_offsets = plan->tap_offsets + first;
        gemm.y.data = plan->sums;
        if (patches->regions > 1)
            gemm.y.data += out_channels.first * plan->taps + first * gemm.y.stride;
        MatrixView to = view_from(dw, out_channels.first, first);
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

static void run_patches_weight_gradient(const Call *call, void *scratch)
{
    const PatchesWgradPlan plan = plan_of(call, scratch);
    assert(plan.tap_offsets);
    const Patches *patches = &plan.patches;
    const int64_t out_channels = patches->loop.out.channels;
    locate_taps(&plan);
    patches_locate(patches, patches->lines, patches->across.outputs);
    for (int64_t index = 0; index < patches->regions; index++) {
        patches_copy(patches, index);
        Prefetch input = patches_prefetch(patches, index + 1);
        prefetch_chain(&input, 1, divide_up(plan.taps, GEMM_MR) * divide_up(out_channels, GEMM_NR));
        for (Range panel = {0}; panel.first < out_channels; panel.first += panel.count) {
            panel.count =
                smaller(out_channels - panel.first, panel_width(out_channels - panel.first));
            sum_panel(&plan, index, panel, plan.sums_fit_l2 ? &input : NULL);
        }
    }
}

CPU_KERNEL(patches_weight_gradient) = {.run = run_patches_weight_gradient,
                                       .scratch_bytes = patches_weight_scratch_bytes};
