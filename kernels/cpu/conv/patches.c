/* A convolution or its input gradient, as products of patches and pieces of the filter. */
#include "kernels/cpu/conv/patches.h"

#include "kernels/cpu/gemm/methods.h"

#include <assert.h>

enum {
    /* A filter of up to so many words is packed once, and regions are small. A larger one is packed
     * for each region, a piece at a time in cache, and so regions are large. */
    MAX_KEPT_WORDS = 96 * 1024,
    SMALL_REGION = 192,
    LARGE_REGION = 512,
    SHALLOW = 64,             /* so little work for each pixel needs a large region too */
    PIECE_DEPTH = 36 * LANES, /* in words, unless the window is larger */
};

typedef struct PatchesPlan {
    Patches patches;
    bool pairs, keeps_filter;
    float *filter;        /* pieces of [depth, panel] */
    int32_t *tap_offsets; /* of one piece */
    Matrix sums;          /* [pixels, panel] */
    Prefetch *fetches;
    int64_t scratch_bytes;
} PatchesPlan;

/* All the taps of one phase, for some input and output channels. */
typedef struct PatchesPiece {
    int64_t phase;
    ConvAxis down, across;
    Range in, out;
} PatchesPiece;

static PatchesPlan plan_of(const Call *call, void *memory)
{
    const ConvLoop conv_loop = conv_loop_of(call);
    PatchesPlan plan = {.pairs = NATIVE_BF16 && conv_loop.bf16 && conv_loop.in.channels > 1};
    int64_t area = (int64_t)conv_loop.window.size[0] * conv_loop.window.size[1];
    int64_t depth = area * packed_depth(conv_loop.in.channels, plan.pairs);
    int64_t words = depth * round_up(conv_loop.out.channels, LANES);
    plan.keeps_filter = words <= MAX_KEPT_WORDS;
    depth = smaller(depth, PIECE_DEPTH + area * LANES);

    Scratch scratch = {.base = memory};
    plan.patches = patches_new(&scratch, call, plan.pairs ? PAIRED_CHANNELS : UNPAIRED,
                               plan.keeps_filter && depth > SHALLOW ? SMALL_REGION : LARGE_REGION);
    plan.filter = SCRATCH_NEW(&scratch, float, plan.keeps_filter ? words : depth *WIDE_PANEL);
    plan.tap_offsets = SCRATCH_NEW(&scratch, int32_t, depth);
    plan.sums = (Matrix){SCRATCH_NEW(&scratch, float, plan.patches.pixels *WIDE_PANEL), WIDE_PANEL};
    plan.fetches = SCRATCH_NEW(&scratch, Prefetch, area);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t patches_scratch_bytes(const Call *call)
{
    return plan_of(call, NULL).scratch_bytes;
}

static int64_t piece_taps(const PatchesPiece *piece)
{
    return piece->down.taps * piece->across.taps;
}

static PatchesPiece piece_at(const PatchesPlan *plan, int64_t phase, int64_t in, int64_t out)
{
    const ConvLoop *conv_loop = &plan->patches.conv_loop;
    int64_t across = conv_loop_phases(conv_loop, 1);
    PatchesPiece piece = {phase, conv_loop_axis(conv_loop, 0, phase / across),
                          conv_loop_axis(conv_loop, 1, phase % across),
                          .in = {in, conv_loop->in.channels - in},
                          .out = {out, conv_loop->out.channels - out}};
    int64_t depth = piece_taps(&piece) * packed_depth(piece.in.count, plan->pairs);
    if (depth > PIECE_DEPTH) {
        int64_t share = divide_up(piece.in.count, divide_up(depth, PIECE_DEPTH));
        piece.in.count = smaller(piece.in.count, round_up(share, plan->pairs ? 2 * LANES : LANES));
    }
    piece.out.count = smaller(piece.out.count, panel_width(piece.out.count));
    return piece;
}

/* Input channels go fastest, then phases. The first piece follows the last. */
static PatchesPiece piece_after(const PatchesPlan *plan, const PatchesPiece *piece)
{
    const ConvLoop *conv_loop = &plan->patches.conv_loop;
    if (piece->in.first + piece->in.count < conv_loop->in.channels)
        return piece_at(plan, piece->phase, piece->in.first + piece->in.count, piece->out.first);
    if (piece->phase + 1 < conv_loop_phases(conv_loop, 0) * conv_loop_phases(conv_loop, 1))
        return piece_at(plan, piece->phase + 1, 0, piece->out.first);
    return piece_at(plan, 0, 0, (piece->out.first + piece->out.count) % conv_loop->out.channels);
}

/* The piece's [filters, channels] of w at one of its taps. */
static MatrixView tap_view(const ConvLoop *conv_loop, const PatchesPiece *piece, int64_t tap)
{
    const int32_t *size = conv_loop->window.size;
    int64_t channels = conv_loop->turned ? conv_loop->out.channels : conv_loop->in.channels;
    int64_t cell = step_at(piece->down.tap, tap / piece->across.taps) * size[1] +
                   step_at(piece->across.tap, tap % piece->across.taps);
    MatrixView w = {typed_from((TypedPointer){conv_loop->w, conv_loop->bf16}, cell * channels),
                    channels * size[0] * size[1]};
    return conv_loop->turned ? view_from(w, piece->in.first, piece->out.first)
                             : view_from(w, piece->out.first, piece->in.first);
}

static void pack_piece(Matrix to, const PatchesPlan *plan, const PatchesPiece *piece)
{
    const ConvLoop *conv_loop = &plan->patches.conv_loop;
    for (int64_t tap = 0; tap < piece_taps(piece); tap++) {
        (conv_loop->turned ? pack_down : pack_turned)(
            to, tap_view(conv_loop, piece, tap), piece->in.count, piece->out.count, plan->pairs);
        to.data += packed_depth(piece->in.count, plan->pairs) * to.stride;
    }
}

static void fetch_filter(const PatchesPlan *plan, const PatchesPiece *piece, int64_t blocks)
{
    const ConvLoop *conv_loop = &plan->patches.conv_loop;
    plan->fetches[0] = (Prefetch){0};
    for (int64_t tap = 0; tap < piece_taps(piece); tap++) {
        MatrixView w = tap_view(conv_loop, piece, tap);
        plan->fetches[tap] =
            conv_loop->turned ? fetch_of(w.pointer, w.stride, piece->in.count, piece->out.count, 0)
                              : fetch_of(w.pointer, w.stride, piece->out.count, piece->in.count, 0);
    }
    fetch_chain(plan->fetches, (int)piece_taps(piece), blocks);
}

static void fetch_input(const PatchesPlan *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *conv_loop = &patches->conv_loop;
    plan->fetches[0] = patches_fetch(patches, index);
    fetch_chain(plan->fetches, 1,
                divide_up(patches->pixels, BLOCK_ROWS) *
                    divide_up(conv_loop->out.channels, WIDE_PANEL) *
                    conv_loop_phases(conv_loop, 0) * conv_loop_phases(conv_loop, 1));
}

/* Gives the piece's depth. */
static int64_t locate_taps(const PatchesPlan *plan, const PatchesPiece *piece)
{
    const Patches *patches = &plan->patches;
    int32_t words = (int32_t)packed_depth(piece->in.count, plan->pairs);
    int32_t *offset = plan->tap_offsets;
    for (int64_t r = 0; r < piece->down.taps; r++) {
        for (int64_t s = 0; s < piece->across.taps; s++, offset += words) {
            int32_t first = (int32_t)image_offset(
                &patches->copy, 0, piece->down.in.first - patches->down.first + r,
                piece->across.in.first - patches->across.first + s);
#pragma omp simd
            for (int32_t i = 0; i < words; i++)
                offset[i] = first + i;
        }
    }
    return offset - plan->tap_offsets;
}

/* The piece's outputs on one line. */
static MatrixView output_line(const ConvLoop *conv_loop, const PatchesPiece *piece, int64_t sample,
                              int64_t line)
{
    const Image *out = &conv_loop->out;
    int64_t at = image_offset(out, sample, step_at(piece->down.out, line), piece->across.out.first);
    return (MatrixView){
        typed_from((TypedPointer){out->data, conv_loop->bf16}, at + piece->out.first),
        piece->across.out.step * out->channels};
}

static void scatter_sums(const PatchesPlan *plan, const PatchesPiece *piece, PatchRegion region)
{
    float *from = plan->sums.data;
    for (int64_t n = 0; n < region.samples.count; n++) {
        for (int64_t p = 0; p < region.lines.count; p++) {
            MatrixView to = output_line(&plan->patches.conv_loop, piece, region.samples.first + n,
                                        region.lines.first + p);
            typed_copy_rows(to.pointer, to.stride, typed_of_floats(from), plan->sums.stride,
                            piece->across.outputs, piece->out.count);
            from += piece->across.outputs * plan->sums.stride;
        }
    }
}

/* Returns the words of the packed piece. */
static int64_t multiply_piece(const PatchesPlan *plan, const PatchesPiece *piece,
                              const PatchesPiece *next, float *packed, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *conv_loop = &patches->conv_loop;
    Matrix filter = {packed, round_up(piece->out.count, LANES)};
    if (index == 0 || !plan->keeps_filter)
        pack_piece(filter, plan, piece);
    int64_t depth = locate_taps(plan, piece);
    PatchRegion region = patches_region(patches, index);
    region.lines.count = smaller(region.lines.count, piece->down.outputs - region.lines.first);
    int64_t pixels = region.samples.count * region.lines.count * piece->across.outputs;
    bool phased = piece->down.out.step > 1 || piece->across.out.step > 1;
    if (phased && piece->in.first == 0)
        patches_locate(patches, region.lines.count, piece->across.outputs);
    if (!plan->keeps_filter)
        fetch_filter(plan, next, divide_up(pixels, BLOCK_ROWS));
    bool ends = next->in.first == 0;
    MatrixView result = {0};
    if (ends && !phased)
        result = output_line(conv_loop, piece, region.samples.first, region.lines.first);
    matrix_multiply(&(MicroGemm){
        .y = plan->sums,
        .a = {patches->copy.data + packed_depth(piece->in.first, plan->pairs),
              .row_offsets = patches->pixel_offsets, .depth_offsets = plan->tap_offsets},
        .b = filter,
        .rows = pixels,
        .columns = piece->out.count,
        .depth = depth,
        .add = piece->in.first > 0,
        .fetch = plan->fetches,
        .pairs = plan->pairs,
        .result = result,
    });
    if (ends && phased)
        scatter_sums(plan, piece, region);
    return depth * filter.stride;
}

static void run_patches(const Call *call, void *scratch)
{
    const PatchesPlan plan = plan_of(call, scratch);
    assert(plan.tap_offsets && plan.fetches);
    patches_locate(&plan.patches, plan.patches.lines, plan.patches.across.outputs);
    PatchesPiece piece = piece_at(&plan, 0, 0, 0);
    for (int64_t index = 0; index < plan.patches.regions; index++) {
        patches_copy(&plan.patches, index);
        if (plan.keeps_filter)
            fetch_input(&plan, index + 1);
        float *packed = plan.filter;
        do {
            PatchesPiece next = piece_after(&plan, &piece);
            int64_t words = multiply_piece(&plan, &piece, &next, packed, index);
            packed += plan.keeps_filter ? words : 0;
            piece = next;
        } while (piece.phase || piece.in.first || piece.out.first);
    }
}

CPU_KERNEL(patches) = {.run = run_patches, .scratch_bytes = patches_scratch_bytes};
