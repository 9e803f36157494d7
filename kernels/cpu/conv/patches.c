/* A convolution or its input gradient, as an implicit GEMM of patches and blocks of the weight. */
#include "kernels/cpu/conv/patches.h"

#include "kernels/cpu/conv/methods.h"

#include <assert.h>

enum {
    /* A weight of up to this many words is packed once, and regions are small. A larger one is
     * packed for each region, a block at a time in cache, and so regions are large. */
    MAX_KEPT_WORDS = 96 * 1024,
    LEAST_REGION = 48,
    SMALL_REGION = 192,
    LARGE_REGION = 512,
    SHALLOW = 64,      /* so little work for each pixel needs a large region too */
    BLOCK_DEPTH = 288, /* in words, unless the window is larger */
};

typedef struct PatchesPlan {
    Patches patches;
    bool pairs, keeps_weight;
    int64_t group_in; /* input channels */
    int64_t depth;    /* of all the taps of one output channel, in words */
    Grid grid;        /* of regions by output channels */
    /* A thread's own. */
    Range channels;       /* of the output */
    bool is_packed;       /* the weight of those channels */
    float *weight;        /* blocks of [depth, panel] */
    int32_t *tap_offsets; /* of one block */
    Matrix sums;          /* [pixels, panel] */
    Prefetch *prefetches;
} PatchesPlan;

/* All the taps of one phase, for some input and output channels. */
typedef struct WeightBlock {
    int64_t phase;
    ConvAxis down, across;
    Range in, out; /* `in` counts within the group */
} WeightBlock;

static PatchesPlan plan_of(const Call *call, const CpuLaunch *launch)
{
    const ConvLoop loop = conv_loop_of(call);
    PatchesPlan plan = {.group_in = loop.in.channels / loop.groups};
    /* A pair may not straddle two groups. */
    plan.pairs =
        NATIVE_BF16 && loop.bf16 && (loop.groups == 1 ? plan.group_in > 1 : plan.group_in % 2 == 0);
    plan.depth =
        packed_depth(plan.group_in, plan.pairs) * loop.window.size[0] * loop.window.size[1];
    plan.keeps_weight =
        plan.depth * patches_padded_channels(&loop, loop.out.channels) <= MAX_KEPT_WORDS;
    const GridAxis channels = patches_channel_axis(&loop);
    int64_t region = plan.keeps_weight && plan.depth > SHALLOW ? SMALL_REGION : LARGE_REGION;
    /* Many threads need smaller regions, which cut no sum. */
    int64_t pixels = smaller(shape_rows(call->in[0].shape), shape_rows(call->out[0].shape));
    int64_t share = pixels * divide_up(channels.length, channels.unit) / launch->threads;
    plan.patches = patches_new(call, plan.pairs ? PAIRED_CHANNELS : UNPAIRED,
                               smaller(region, larger(share, LEAST_REGION)));
    plan.grid = grid_of(launch, (GridAxis){plan.patches.regions, 1, 0}, channels,
                        plan.patches.pixels * plan.depth, 1);
    return plan;
}

static void take_scratch(PatchesPlan *plan, Scratch *scratch)
{
    const ConvLoop *loop = &plan->patches.loop;
    int64_t area = (int64_t)loop->window.size[0] * loop->window.size[1];
    int64_t depth = smaller(plan->depth, BLOCK_DEPTH + area * LINE_FLOATS);
    int64_t words = plan->keeps_weight
                        ? plan->depth * patches_padded_channels(loop, loop->out.channels)
                        : depth * GEMM_NR;
    patches_take_scratch(&plan->patches, scratch);
    plan->weight = SCRATCH_NEW(scratch, float, words);
    plan->tap_offsets = SCRATCH_NEW(scratch, int32_t, depth);
    plan->sums = (Matrix){SCRATCH_NEW(scratch, float, plan->patches.pixels *GEMM_NR), GEMM_NR};
    plan->prefetches = SCRATCH_NEW(scratch, Prefetch, area);
}

static int64_t block_taps(const WeightBlock *block)
{
    return block->down.taps * block->across.taps;
}

static WeightBlock block_at(const PatchesPlan *plan, int64_t phase, int64_t in, int64_t out)
{
    const ConvLoop *loop = &plan->patches.loop;
    int64_t across = conv_loop_phases(loop, 1);
    WeightBlock block = {phase, conv_loop_axis(loop, 0, phase / across),
                         conv_loop_axis(loop, 1, phase % across), .in = {in, plan->group_in - in},
                         .out =
                             patches_panel(loop, out, plan->channels.first + plan->channels.count)};
    int64_t depth = block_taps(&block) * packed_depth(block.in.count, plan->pairs);
    if (depth > BLOCK_DEPTH) {
        int64_t share = divide_up(block.in.count, divide_up(depth, BLOCK_DEPTH));
        block.in.count =
            smaller(block.in.count, round_up(share, plan->pairs ? 2 * LINE_FLOATS : LINE_FLOATS));
    }
    return block;
}

/* Input channels go fastest, then phases. The first block follows the last. */
static WeightBlock block_after(const PatchesPlan *plan, const WeightBlock *block)
{
    const ConvLoop *loop = &plan->patches.loop;
    if (block->in.first + block->in.count < plan->group_in)
        return block_at(plan, block->phase, block->in.first + block->in.count, block->out.first);
    if (block->phase + 1 < conv_loop_phases(loop, 0) * conv_loop_phases(loop, 1))
        return block_at(plan, block->phase + 1, 0, block->out.first);
    int64_t done = block->out.first + block->out.count - plan->channels.first;
    return block_at(plan, 0, 0, plan->channels.first + done % plan->channels.count);
}

static int64_t first_input(const ConvLoop *loop, const WeightBlock *block)
{
    int64_t group = block->out.first / (loop->out.channels / loop->groups);
    return group * (loop->in.channels / loop->groups) + block->in.first;
}

/* The block's [weights, channels] of w at one of its taps. */
static MatrixView tap_view(const ConvLoop *loop, const WeightBlock *block, int64_t tap)
{
    const int32_t *size = loop->window.size;
    int64_t channels = (loop->is_dgrad ? loop->out.channels : loop->in.channels) / loop->groups;
    int64_t cell = step_at(block->down.tap, tap / block->across.taps) * size[1] +
                   step_at(block->across.tap, tap % block->across.taps);
    MatrixView w = {typed_from((TypedPointer){loop->w, loop->bf16}, cell * channels),
                    channels * size[0] * size[1]};
    if (!loop->is_dgrad)
        return view_from(w, block->out.first, block->in.first);
    return view_from(w, first_input(loop, block), block->out.first % channels);
}

static void pack_block(Matrix to, const PatchesPlan *plan, const WeightBlock *block)
{
    const ConvLoop *loop = &plan->patches.loop;
    for (int64_t tap = 0; tap < block_taps(block); tap++) {
        if (loop->is_dgrad)
            pack_kn(to, tap_view(loop, block, tap), block->in.count, block->out.count, plan->pairs);
        else
            pack_transposed(to, tap_view(loop, block, tap), block->in.count, block->out.count,
                            plan->pairs);
        to.data += packed_depth(block->in.count, plan->pairs) * to.stride;
    }
}

static void prefetch_weight(const PatchesPlan *plan, const WeightBlock *block, int64_t tiles)
{
    const ConvLoop *loop = &plan->patches.loop;
    plan->prefetches[0] = (Prefetch){0};
    for (int64_t tap = 0; tap < block_taps(block); tap++) {
        MatrixView w = tap_view(loop, block, tap);
        plan->prefetches[tap] =
            loop->is_dgrad ? prefetch_of(w.pointer, w.stride, block->in.count, block->out.count, 0)
                           : prefetch_of(w.pointer, w.stride, block->out.count, block->in.count, 0);
    }
    prefetch_chain(plan->prefetches, (int)block_taps(block), tiles);
}

static void prefetch_input(const PatchesPlan *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    plan->prefetches[0] = patches_prefetch(patches, index);
    prefetch_chain(plan->prefetches, 1,
                   divide_up(patches->pixels, GEMM_MR) * divide_up(plan->channels.count, GEMM_NR) *
                       conv_loop_phases(loop, 0) * conv_loop_phases(loop, 1));
}

/* Gives the block's depth. */
static int64_t locate_taps(const PatchesPlan *plan, const WeightBlock *block)
{
    const Patches *patches = &plan->patches;
    int32_t words = (int32_t)packed_depth(block->in.count, plan->pairs);
    int32_t *offset = plan->tap_offsets;
    for (int64_t r = 0; r < block->down.taps; r++) {
        for (int64_t s = 0; s < block->across.taps; s++, offset += words) {
            int32_t first = patches_tap_offset(patches, &block->down, &block->across, r, s);
#pragma omp simd
            for (int32_t i = 0; i < words; i++)
                offset[i] = first + i;
        }
    }
    return offset - plan->tap_offsets;
}

/* The block's outputs on one line. */
static MatrixView output_line(const ConvLoop *loop, const WeightBlock *block, int64_t sample,
                              int64_t line)
{
    const Image *out = &loop->out;
    int64_t at = image_offset(out, sample, step_at(block->down.out, line), block->across.out.first);
    return (MatrixView){typed_from((TypedPointer){out->data, loop->bf16}, at + block->out.first),
                        block->across.out.step * out->channels};
}

/* A phase's outputs are not evenly spaced, so they are copied from the sums, or to them. */
static void move_sums(const PatchesPlan *plan, const WeightBlock *block, PatchRegion region,
                      bool stores)
{
    MatrixView sums = view_of(plan->sums);
    for (int64_t n = 0; n < region.samples.count; n++) {
        for (int64_t p = 0; p < region.lines.count; p++) {
            MatrixView line = output_line(&plan->patches.loop, block, region.samples.first + n,
                                          region.lines.first + p);
            MatrixView to = stores ? line : sums, from = stores ? sums : line;
            typed_copy_rows(to.pointer, to.stride, from.pointer, from.stride, block->across.outputs,
                            block->out.count);
            sums = view_from(sums, block->across.outputs, 0);
        }
    }
}

/* Returns the words of the packed block. */
static int64_t multiply_block(const PatchesPlan *plan, const WeightBlock *block,
                              const WeightBlock *next, float *packed, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    if (loop->adds && !block_taps(block))
        return 0;
    Matrix weight = {packed, round_up(block->out.count, LANES)};
    if (!plan->is_packed)
        pack_block(weight, plan, block);
    int64_t depth = locate_taps(plan, block);
    PatchRegion region = patches_region(patches, index);
    region.lines.count = smaller(region.lines.count, block->down.outputs - region.lines.first);
    int64_t pixels = region.samples.count * region.lines.count * block->across.outputs;
    bool phased = block->down.out.step > 1 || block->across.out.step > 1;
    if (phased && block->in.first == 0)
        patches_locate(patches, region.lines.count, block->across.outputs);
    if (!plan->keeps_weight)
        prefetch_weight(plan, next, divide_up(pixels, GEMM_MR));
    bool ends = next->in.first == 0;
    if (loop->adds && block->in.first == 0)
        move_sums(plan, block, region, false);
    MatrixView result = {0};
    if (ends && !phased)
        result = output_line(loop, block, region.samples.first, region.lines.first);
    matrix_multiply(&(MicroGemm){
        .y = plan->sums,
        .a = {patches->copy.data + packed_depth(first_input(loop, block), plan->pairs),
              .row_offsets = patches->pixel_offsets, .depth_offsets = plan->tap_offsets},
        .b = weight,
        .rows = pixels,
        .columns = block->out.count,
        .depth = depth,
        .add = loop->adds || block->in.first > 0,
        .prefetch = plan->prefetches,
        .pairs = plan->pairs,
        .result = result,
    });
    if (ends && phased)
        move_sums(plan, block, region, true);
    return depth * weight.stride;
}

static void convolve_region(PatchesPlan *plan, int64_t index)
{
    patches_copy(&plan->patches, index);
    if (plan->keeps_weight)
        prefetch_input(plan, index + 1);
    float *packed = plan->weight;
    WeightBlock block = block_at(plan, 0, 0, plan->channels.first);
    do {
        WeightBlock next = block_after(plan, &block);
        int64_t words = multiply_block(plan, &block, &next, packed, index);
        packed += plan->keeps_weight ? words : 0;
        block = next;
    } while (block.phase || block.in.first || block.out.first != plan->channels.first);
    plan->is_packed = plan->keeps_weight;
}

static void convolve_regions(const void *context, Worker *worker)
{
    PatchesPlan plan = *(const PatchesPlan *)context;
    take_scratch(&plan, &worker->scratch);
    while (next_piece(worker)) {
        assert(plan.tap_offsets && plan.prefetches);
        const GridPiece piece = grid_piece(&plan.grid, worker->piece);
        plan.is_packed = plan.is_packed && piece.columns.first == plan.channels.first;
        plan.channels = piece.columns;
        for (int64_t i = 0; i < piece.rows.count; i++)
            convolve_region(&plan, piece.rows.first + i);
    }
}

void CPU_KERNEL(patches)(const Call *call, CpuLaunch *launch)
{
    const PatchesPlan plan = plan_of(call, launch);
    for_each_piece(launch, plan.grid.pieces, convolve_regions, &plan);
}
