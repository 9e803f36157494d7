/* A convolution's weight gradient, transposed, as the product of the transposed patches and dy. The
 * pixels are its depth, so a pair of bf16 is the same pixel of two samples. */
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/gemm/methods.h"

#include <assert.h>

enum {
    /* Each region adds to all the sums. More than this lie outside the second cache. */
    MAX_NEAR_SUMS = 96 * 1024,
    SMALL_REGION = 8 * LANES,
    LARGE_REGION = 32 * LANES,
    FEW_TAPS = 64,     /* so little work for each pixel needs a large region too */
    MAX_IN_PLACE = 64, /* filters; a panel of a wider dy would fall into few sets of the cache */
    SLICE_TAPS = 192,  /* the rows of one product */
};

typedef struct PatchesWgradPlan {
    Patches patches;
    int64_t taps; /* the elements of a filter */
    bool near;
    int32_t *tap_offsets;
    float *dy;     /* [pixels, panel] */
    float *sums;   /* [taps, panel] for each panel; with only one region, just one slice */
    Matrix turned; /* [panel, slice] */
    int64_t scratch_bytes;
} PatchesWgradPlan;

static PatchesWgradPlan plan_of(const Call *call, void *memory)
{
    Shape dw = call->out[0].shape;
    PatchesWgradPlan plan = {.taps = shape_elements(dw) / dw.dims[0]};
    int64_t sums = plan.taps * round_up(dw.dims[0], LANES);
    plan.near = sums <= MAX_NEAR_SUMS;
    Scratch scratch = {.base = memory};
    plan.patches =
        patches_new(&scratch, call, NATIVE_BF16 && dw.type == TYPE_BF16 ? PAIRED_SAMPLES : UNPAIRED,
                    plan.near && plan.taps > FEW_TAPS ? SMALL_REGION : LARGE_REGION);
    plan.tap_offsets = SCRATCH_NEW(&scratch, int32_t, plan.taps);
    plan.dy = SCRATCH_NEW(&scratch, float, plan.patches.pixels *WIDE_PANEL);
    plan.sums =
        SCRATCH_NEW(&scratch, float, plan.patches.regions > 1 ? sums : SLICE_TAPS * WIDE_PANEL);
    plan.turned = matrix_new(&scratch, WIDE_PANEL, SLICE_TAPS);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t patches_filter_scratch_bytes(const Call *call)
{
    return plan_of(call, NULL).scratch_bytes;
}

static void locate_taps(const PatchesWgradPlan *plan)
{
    const ConvLoop *conv_loop = &plan->patches.conv_loop;
    int32_t *offset = plan->tap_offsets;
    for (int64_t r = 0; r < conv_loop->window.size[0]; r++)
        for (int64_t s = 0; s < conv_loop->window.size[1]; s++)
            for (int64_t c = 0; c < conv_loop->in.channels; c++)
                *offset++ = (int32_t)(image_offset(&plan->patches.copy, 0, r, s) + c);
}

/* A region's dy for a panel of filters, as the right factor of `product`. */
static void take_dy(MicroGemm *product, const PatchesWgradPlan *plan, PatchRegion region,
                    Range filters)
{
    const Patches *patches = &plan->patches;
    const Image *dy = &patches->conv_loop.out;
    const MatrixView all = {{dy->data, patches->conv_loop.bf16}, dy->channels};
    int64_t pixels = region.lines.count * dy->width;
    MatrixView from = view_from(
        all, (region.samples.first * dy->height + region.lines.first) * dy->width, filters.first);
    product->columns = filters.count;
    product->pairs = patches->pairing == PAIRED_SAMPLES;
    product->depth = packed_depth(region.samples.count, product->pairs) * pixels;
    if (!all.pointer.bf16 && dy->channels <= MAX_IN_PLACE) {
        product->b = (Matrix){from.pointer.data, from.stride};
        return;
    }
    Matrix to = product->b = (Matrix){plan->dy, round_up(filters.count, LANES)};
    for (int64_t n = 0; n < region.samples.count; n += product->pairs ? 2 : 1) {
        pack_pixels(to, view_from(from, n * pixels, 0), pixels, filters.count, patches->pairing,
                    n + 1 < region.samples.count ? image_offset(dy, 1, 0, 0) : 0);
        to.data += pixels * to.stride;
    }
}

static void sum_panel(const PatchesWgradPlan *plan, int64_t index, Range filters, Prefetch *input)
{
    const Patches *patches = &plan->patches;
    const MatrixView dw = {{patches->conv_loop.w, patches->conv_loop.bf16}, plan->taps};
    bool last = index == patches->regions - 1;
    MicroGemm product = {.a = {patches->copy.data, .depth_offsets = patches->pixel_offsets},
                         .y.stride = round_up(filters.count, LANES),
                         .add = index > 0};
    take_dy(&product, plan, patches_region(patches, index), filters);
    for (int64_t first = 0; first < plan->taps; first += SLICE_TAPS) {
        product.rows = smaller(SLICE_TAPS, plan->taps - first);
        product.a.row_offsets = plan->tap_offsets + first;
        product.y.data = plan->sums;
        if (patches->regions > 1)
            product.y.data += filters.first * plan->taps + first * product.y.stride;
        MatrixView to = view_from(dw, filters.first, first);
        Prefetch result = fetch_of(to.pointer, to.stride, filters.count, product.rows, 0);
        fetch_chain(&result, 1, divide_up(product.rows, BLOCK_ROWS));
        product.fetch = last ? &result : input;
        matrix_multiply(&product);
        if (!last)
            continue;
        pack_turned(plan->turned, view_of(product.y), product.y.stride, product.rows, false);
        typed_copy_rows(to.pointer, to.stride, typed_of_floats(plan->turned.data),
                        plan->turned.stride, filters.count, product.rows);
    }
}

static void run_patches_weight_gradient(const Call *call, void *scratch)
{
    const PatchesWgradPlan plan = plan_of(call, scratch);
    assert(plan.tap_offsets);
    const Patches *patches = &plan.patches;
    const int64_t filters = patches->conv_loop.out.channels;
    locate_taps(&plan);
    patches_locate(patches, patches->lines, patches->across.outputs);
    for (int64_t index = 0; index < patches->regions; index++) {
        patches_copy(patches, index);
        Prefetch input = patches_fetch(patches, index + 1);
        fetch_chain(&input, 1, divide_up(plan.taps, BLOCK_ROWS) * divide_up(filters, WIDE_PANEL));
        for (Range panel = {0}; panel.first < filters; panel.first += panel.count) {
            panel.count = smaller(filters - panel.first, panel_width(filters - panel.first));
            sum_panel(&plan, index, panel, plan.near ? &input : NULL);
        }
    }
}

CPU_KERNEL(patches_weight_gradient) = {.run = run_patches_weight_gradient,
                                       .scratch_bytes = patches_filter_scratch_bytes};
