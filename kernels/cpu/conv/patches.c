/* A convolution or its input gradient, as an implicit GEMM of patches and pieces of the weight. */
#include "kernels/cpu/conv/patches.h"

#include "kernels/cpu/gemm/methods.h"

#include <assert.h>

enum {
    /* A weight of up to this many words is packed once, and regions are small. A larger one is
     * packed for each region, a piece at a time in cache, and so regions are large. */
    MAX_KEPT_WORDS = 96 * 1024,
    SMALL_REGION = 192,
    LARGE_REGION = 512,
    SHALLOW = 64,             /* so little work for each pixel needs a large region too */
    PIECE_DEPTH = 36 * LANES, /* in words, unless the window is larger */
};

typedef struct PatchesPlan {
    Patches patches;
    bool pairs, keeps_weight;
    float *weight;        /* pieces of [depth, panel] */
    int32_t *tap_offsets; /* of one piece */
    Matrix sums;          /* [pixels, panel] */
    Prefetch *prefetches;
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
    const ConvLoop loop = conv_loop_of(call);
    PatchesPlan plan = {.pairs = NATIVE_BF16 && loop.bf16 && loop.in.channels > 1};
    int64_t area = (int64_t)loop.window.size[0] * loop.window.size[1];
    int64_t depth = area * packed_depth(loop.in.channels, plan.pairs);
    int64_t words = depth * round_up(loop.out.channels, LANES);
    plan.keeps_weight = words <= MAX_KEPT_WORDS;
    depth = smaller(depth, PIECE_DEPTH + area * LANES);

    Scratch scratch = {.base = memory};
    plan.patches = patches_new(&scratch, call, plan.pairs ? PAIRED_CHANNELS : UNPAIRED,
                               plan.keeps_weight && depth > SHALLOW ? SMALL_REGION : LARGE_REGION);
    plan.weight = SCRATCH_NEW(&scratch, float, plan.keeps_weight ? words : depth *GEMM_NR);
    plan.tap_offsets = SCRATCH_NEW(&scratch, int32_t, depth);
    plan.sums = (Matrix){SCRATCH_NEW(&scratch, float, plan.patches.pixels *GEMM_NR), GEMM_NR};
    plan.prefetches = SCRATCH_NEW(&scratch, Prefetch, area);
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
    const ConvLoop *loop = &plan->patches.loop;
    int64_t across = conv_loop_phases(loop, 1);
    PatchesPiece piece = {
        phase, conv_loop_axis(loop, 0, phase / across), conv_loop_axis(loop, 1, phase % across),
        .in = {in, loop->in.channels - in}, .out = {out, loop->out.channels - out}};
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
    const ConvLoop *loop = &plan->patches.loop;
    if (piece->in.first + piece->in.count < loop->in.channels)
        return piece_at(plan, piece->phase, piece->in.first + piece->in.count, piece->out.first);
    if (piece->phase + 1 < conv_loop_phases(loop, 0) * conv_loop_phases(loop, 1))
        return piece_at(plan, piece->phase + 1, 0, piece->out.first);
    return piece_at(plan, 0, 0, (piece->out.first + piece->out.count) % loop->out.channels);
}

/* The piece's [weights, channels] of w at one of its taps. */
static MatrixView tap_view(const ConvLoop *loop, const PatchesPiece *piece, int64_t tap)
{
    const int32_t *size = loop->window.size;
    int64_t channels = loop->is_dgrad ? loop->out.channels : loop->in.channels;
    int64_t cell = step_at(piece->down.tap, tap / piece->across.taps) * size[1] +
                   step_at(piece->across.tap, tap % piece->across.taps);
    MatrixView w = {typed_from((TypedPointer){loop->w, loop->bf16}, cell * channels),
                    channels * size[0] * size[1]};
    return loop->is_dgrad ? view_from(w, piece->in.first, piece->out.first)
                          : view_from(w, piece->out.first, piece->in.first);
}

static void pack_piece(Matrix to, const PatchesPlan *plan, const PatchesPiece *piece)
{
    const ConvLoop *loop = &plan->patches.loop;
    for (int64_t tap = 0; tap < piece_taps(piece); tap++) {
        if (loop->is_dgrad)
            pack_kn(to, tap_view(loop, piece, tap), piece->in.count, piece->out.count, plan->pairs);
        else
            pack_transposed(to, tap_view(loop, piece, tap), piece->in.count, piece->out.count,
                            plan->pairs);
        to.data += packed_depth(piece->in.count, plan->pairs) * to.stride;
    }
}

static void prefetch_weight(const PatchesPlan *plan, const PatchesPiece *piece, int64_t blocks)
{
    const ConvLoop *loop = &plan->patches.loop;
    plan->prefetches[0] = (Prefetch){0};
    for (int64_t tap = 0; tap < piece_taps(piece); tap++) {
        MatrixView w = tap_view(loop, piece, tap);
        plan->prefetches[tap] =
            loop->is_dgrad ? prefetch_of(w.pointer, w.stride, piece->in.count, piece->out.count, 0)
                           : prefetch_of(w.pointer, w.stride, piece->out.count, piece->in.count, 0);
    }
    prefetch_chain(plan->prefetches, (int)piece_taps(piece), blocks);
}

static void prefetch_input(const PatchesPlan *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    plan->prefetches[0] = patches_prefetch(patches, index);
    prefetch_chain(plan->prefetches, 1,
                   divide_up(patches->pixels, GEMM_MR) * divide_up(loop->out.channels, GEMM_NR) *
                       conv_loop_phases(loop, 0) * conv_loop_phases(loop, 1));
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
static MatrixView output_line(const ConvLoop *loop, const PatchesPiece *piece, int64_t sample,
                              int64_t line)
{
    const Image *out = &loop->out;
    int64_t at = image_offset(out, sample, step_at(piece->down.out, line), piece->across.out.first);
    return (MatrixView){typed_from((TypedPointer){out->data, loop->bf16}, at + piece->out.first),
                        piece->across.out.step * out->channels};
}

static void scatter_sums(const PatchesPlan *plan, const PatchesPiece *piece, PatchRegion region)
{
    float *from = plan->sums.data;
    for (int64_t n = 0; n < region.samples.count; n++) {
        for (int64_t p = 0; p < region.lines.count; p++) {
            MatrixView to = output_line(&plan->patches.loop, piece, region.samples.first + n,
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
    const ConvLoop *loop = &patches->loop;
    Matrix weight = {packed, round_up(piece->out.count, LANES)};
    if (index == 0 || !plan->keeps_weight)
        pack_piece(weight, plan, piece);
    int64_t depth = locate_taps(plan, piece);
    PatchRegion region = patches_region(patches, index);
    region.lines.count = smaller(region.lines.count, piece->down.outputs - region.lines.first);
    int64_t pixels = region.samples.count * region.lines.count * piece->across.outputs;
    bool phased = piece->down.out.step > 1 || piece->across.out.step > 1;
    if (phased && piece->in.first == 0)
        patches_locate(patches, region.lines.count, piece->across.outputs);
    if (!plan->keeps_weight)
        prefetch_weight(plan, next, divide_up(pixels, GEMM_MR));
    bool ends = next->in.first == 0;
    MatrixView result = {0};
    if (ends && !phased)
        result = output_line(loop, piece, region.samples.first, region.lines.first);
    matrix_multiply(&(MicroGemm){
        .y = plan->sums,
        .a = {patches->copy.data + packed_depth(piece->in.first, plan->pairs),
              .row_offsets = patches->pixel_offsets, .depth_offsets = plan->tap_offsets},
        .b = weight,
        .rows = pixels,
        .columns = piece->out.count,
        .depth = depth,
        .add = piece->in.first > 0,
        .prefetch = plan->prefetches,
        .pairs = plan->pairs,
        .result = result,
    });
    if (ends && phased)
        scatter_sums(plan, piece, region);
    return depth * weight.stride;
}

static void run_patches(const Call *call, void *scratch)
{
    const PatchesPlan plan = plan_of(call, scratch);
    assert(plan.tap_offsets && plan.prefetches);
    patches_locate(&plan.patches, plan.patches.lines, plan.patches.across.outputs);
    PatchesPiece piece = piece_at(&plan, 0, 0, 0);
    for (int64_t index = 0; index < plan.patches.regions; index++) {
        patches_copy(&plan.patches, index);
        if (plan.keeps_weight)
            prefetch_input(&plan, index + 1);
        float *packed = plan.weight;
        do {
            PatchesPiece next = piece_after(&plan, &piece);
            int64_t words = multiply_piece(&plan, &piece, &next, packed, index);
            packed += plan.keeps_weight ? words : 0;
            piece = next;
        } while (piece.phase || piece.in.first || piece.out.first);
    }
}

CPU_KERNEL(patches) = {.run = run_patches, .scratch_bytes = patches_scratch_bytes};
