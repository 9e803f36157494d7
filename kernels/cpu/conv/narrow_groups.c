/* Convolutions whose groups have 4 or 8 channels, as ResNeXt's do. A GEMM for each group would
 * leave most lanes idle, so here a vector spans groups.
 *
 * Within a group, input channel c reaches the output channels c ^ d, for each d below the group's
 * size. For one d that is a depthwise convolution whose result has its lanes swapped. So there is a
 * sum for each d, the input is used as it lies, and only the finished sums are shuffled. The
 * weight's gradient shuffles dy instead. The input comes from the padded copy of patches.h. */
#include "kernels/cpu/conv/methods.h"
#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/simd/partial_sums.h"

#include <assert.h>

enum {
    QUAD = 4,       /* values of d that are summed together; no vector is narrower */
    BLOCK_ROWS = 3, /* by a quad of sums, which leaves room for the operands in 16 registers */
    LEAST_REGION = 48,
    REGION = 192,
    RUN_PIXELS = 48, /* so many take all their channels in turn, while they are in L1 */
    MIN_SLICE_PIXELS = 1024,
};

typedef struct Quad {
    Vector at[QUAD];
} Quad;

typedef struct NarrowGroups {
    Patches patches;
    int64_t group, quads; /* a group's channels, and its quads of d */
    int64_t taps;         /* of all phases, in their order; then padding, to whole blocks */
    int32_t *tap_offsets, *tap_cells;
    /* The weight or a slice's gradient, as [vectors of input channels, quads, taps]. Lane l of
     * at[j] ties the input channel c + l to the output channel (c + l) ^ (QUAD * quad + j). */
    Quad *weight;
    PartialSums dw;
} NarrowGroups;

INLINE Vector lanes_xor(Vector value, int distance)
{
#define FOUR(lane, d) (lane) ^ (d), ((lane) + 1) ^ (d), ((lane) + 2) ^ (d), ((lane) + 3) ^ (d)
#if LANES == 16
#define SHUFFLED(d) \
    __builtin_shufflevector(value, value, FOUR(0, d), FOUR(4, d), FOUR(8, d), FOUR(12, d))
#elif LANES == 8
#define SHUFFLED(d) __builtin_shufflevector(value, value, FOUR(0, d), FOUR(4, d))
#else
#define SHUFFLED(d) __builtin_shufflevector(value, value, FOUR(0, (d) % 4))
#endif
    return distance == 0   ? value
           : distance == 1 ? SHUFFLED(1)
           : distance == 2 ? SHUFFLED(2)
           : distance == 3 ? SHUFFLED(3)
                           : SHUFFLED(4);
}

/* The second quad swaps the halves of a group. Where each half is a vector, addresses do that. */
INLINE int64_t partner_channel(int64_t channel, int64_t quad)
{
    return LANES == QUAD ? channel ^ (QUAD * quad) : channel;
}

static Quad *weight_at(const NarrowGroups *plan, int64_t channel, int64_t quad)
{
    return plan->weight + (channel / LANES * plan->quads + quad) * plan->taps;
}

/* On x86, the compiler would load it again as an operand of each FMA. */
INLINE Vector vector_in_register(Vector value)
{
#ifdef __x86_64__
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* Adds x[rows[i] + depths[k]] * factors[k] to sums[i], for each k in turn. The rows are pixels and
 * the depths taps, or the other way round. */
INLINE void multiply_block(Quad sums[BLOCK_ROWS], const float *x, const int32_t rows[BLOCK_ROWS],
                           const int32_t *depths, const Quad *factors, int64_t depth)
{
    for (int64_t k = 0; k < depth; k++) {
        Vector inputs[BLOCK_ROWS];
        UNROLL
        for (int i = 0; i < BLOCK_ROWS; i++)
            inputs[i] = vector_load(x + rows[i] + depths[k], LANES);
        UNROLL
        for (int j = 0; j < QUAD; j++) {
            Vector factor = vector_in_register(factors[k].at[j]);
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++)
                sums[i].at[j] = vector_multiply_add(inputs[i], factor, sums[i].at[j]);
        }
    }
}

static void locate_taps(const NarrowGroups *plan)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    const int64_t phases = conv_loop_phases(loop, 1);
    int64_t tap = 0;
    for (int64_t phase = 0; phase < conv_loop_phases(loop, 0) * phases; phase++) {
        const ConvAxis down = conv_loop_axis(loop, 0, phase / phases);
        const ConvAxis across = conv_loop_axis(loop, 1, phase % phases);
        for (int64_t r = 0; r < down.taps; r++) {
            for (int64_t s = 0; s < across.taps; s++, tap++) {
                plan->tap_offsets[tap] = patches_tap_offset(patches, &down, &across, r, s);
                plan->tap_cells[tap] =
                    (int32_t)(step_at(down.tap, r) * loop->window.size[1] + step_at(across.tap, s));
            }
        }
    }
    for (; tap < plan->taps; tap++)
        plan->tap_offsets[tap] = plan->tap_cells[tap] = 0;
}

static int64_t window_area(const ConvLoop *loop)
{
    return (int64_t)loop->window.size[0] * loop->window.size[1];
}

static NarrowGroups plan_of(const Call *call, CpuLaunch *launch, int64_t region)
{
    NarrowGroups plan = {.patches = patches_new(call, UNPAIRED, region)};
    const ConvLoop *loop = &plan.patches.loop;
    plan.group = loop->in.channels / loop->groups;
    plan.quads = plan.group / QUAD;
    plan.taps = round_up(window_area(loop), BLOCK_ROWS);
    plan.tap_offsets = SCRATCH_NEW(&launch->shared, int32_t, plan.taps);
    plan.tap_cells = SCRATCH_NEW(&launch->shared, int32_t, plan.taps);
    if (!launch->sizing)
        locate_taps(&plan);
    return plan;
}

static int64_t weight_quads(const NarrowGroups *plan)
{
    return plan->patches.loop.in.channels / LANES * plan->quads * plan->taps;
}

/* Copies LINE_FLOATS channels of plan->weight, from `first` on, from or to those filters of w. */
static void transpose_weight(const NarrowGroups *plan, float *filters, int64_t first,
                             bool to_filters)
{
    const ConvLoop *loop = &plan->patches.loop;
    const int64_t area = window_area(loop);
    for (int64_t in = 0; in < LINE_FLOATS; in++) {
        for (int64_t d = 0; d < plan->group; d++) {
            Quad *quads = weight_at(plan, first + in, d / QUAD);
            int64_t filter = loop->is_dgrad ? in : in ^ d;
            float *w = filters + filter * area * plan->group + ((filter ^ d) & (plan->group - 1));
            for (int64_t tap = 0; tap < area; tap++) {
                float *packed = &LANE(quads[tap].at[d % QUAD], in % LANES);
                if (to_filters)
                    w[plan->tap_cells[tap] * plan->group] = *packed;
                else
                    *packed = w[plan->tap_cells[tap] * plan->group];
            }
        }
    }
}

static void pack_weight(const void *context, Worker *worker)
{
    const NarrowGroups *plan = context;
    const ConvLoop *loop = &plan->patches.loop;
    const int64_t filter = window_area(loop) * plan->group;
    float *staged = SCRATCH_NEW(&worker->scratch, float, LINE_FLOATS *filter);
    while (next_piece(worker)) {
        int64_t first = worker->piece * LINE_FLOATS;
        typed_copy(typed_of_floats(staged),
                   typed_from((TypedPointer){loop->w, loop->bf16}, first * filter),
                   LINE_FLOATS * filter);
        transpose_weight(plan, staged, first, false);
    }
}

/* Some pixels of one phase, in whole blocks: the last pixel is repeated. */
typedef struct PixelRun {
    int32_t in[RUN_PIXELS];  /* in the copy */
    int64_t out[RUN_PIXELS]; /* in the result */
    int64_t count;
    Range taps;
} PixelRun;

INLINE Vector quad_total(Quad sums)
{
    return (sums.at[0] + lanes_xor(sums.at[1], 1)) +
           lanes_xor(sums.at[2] + lanes_xor(sums.at[3], 1), 2);
}

static void convolve_run(const NarrowGroups *plan, const PixelRun *run, Prefetch *prefetch)
{
    const ConvLoop *loop = &plan->patches.loop;
    const TypedPointer out = {loop->out.data, loop->bf16};
    const int32_t *tap_offsets = plan->tap_offsets + run->taps.first;
    for (int64_t channel = 0; channel < loop->out.channels; channel += LANES) {
        for (int64_t first = 0; first < run->count; first += BLOCK_ROWS) {
            prefetch_some(prefetch);
            Vector totals[BLOCK_ROWS] = {0};
            for (int64_t quad = 0; quad < plan->quads; quad++) {
                int64_t from = partner_channel(channel, quad);
                Quad sums[BLOCK_ROWS] = {0};
                multiply_block(sums, plan->patches.copy.data + from, run->in + first, tap_offsets,
                               weight_at(plan, from, quad) + run->taps.first, run->taps.count);
                UNROLL
                for (int i = 0; i < BLOCK_ROWS; i++)
                    totals[i] = quad ? totals[i] + lanes_xor(quad_total(sums[i]), QUAD)
                                     : quad_total(sums[i]);
            }
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++)
                typed_store(out, run->out[first + i] + channel, totals[i], LANES);
        }
    }
}

static void convolve_phase(const NarrowGroups *plan, PatchRegion region, const ConvAxis *down,
                           const ConvAxis *across, Range taps, Prefetch *prefetch)
{
    const Patches *patches = &plan->patches;
    const int64_t lines = smaller(region.lines.count, down->outputs - region.lines.first);
    PixelRun run = {.taps = taps};
    for (int64_t n = 0; n < region.samples.count; n++) {
        for (int64_t p = 0; p < lines; p++) {
            for (int64_t q = 0; q < across->outputs; q++) {
                run.in[run.count] = (int32_t)image_offset(&patches->copy, n, p * patches->down.step,
                                                          q * patches->across.step);
                run.out[run.count++] = image_offset(&patches->loop.out, region.samples.first + n,
                                                    step_at(down->out, region.lines.first + p),
                                                    step_at(across->out, q));
                if (run.count == RUN_PIXELS) {
                    convolve_run(plan, &run, prefetch);
                    run.count = 0;
                }
            }
        }
    }
    for (; run.count % BLOCK_ROWS; run.count++) {
        run.in[run.count] = run.in[run.count - 1];
        run.out[run.count] = run.out[run.count - 1];
    }
    convolve_run(plan, &run, prefetch);
}

/* The part of y or dy that a region has, if the loop has one phase; else about that. */
static Prefetch prefetch_output(const Patches *patches, int64_t index)
{
    Patches mirrored = *patches;
    mirrored.loop.in = patches->loop.out;
    return patches_prefetch(&mirrored, index);
}

/* Spreads the prefetching of the next region over this many blocks for each vector of channels. */
static void prefetch_region(Prefetch prefetches[2], const Patches *patches, int64_t index,
                            int64_t blocks)
{
    prefetches[0] = patches_prefetch(patches, index);
    prefetches[1] = prefetch_output(patches, index);
    prefetch_chain(prefetches, 2, blocks * patches->loop.in.channels / LANES);
}

static void convolve_region(const NarrowGroups *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const ConvLoop *loop = &patches->loop;
    const int64_t across_phases = conv_loop_phases(loop, 1);
    const int64_t phases = conv_loop_phases(loop, 0) * across_phases;
    patches_copy(patches, index);
    Prefetch prefetches[2];
    prefetch_region(prefetches, patches, index + 1, phases * patches->pixels / BLOCK_ROWS);
    Range taps = {0};
    for (int64_t phase = 0; phase < phases; phase++) {
        const ConvAxis down = conv_loop_axis(loop, 0, phase / across_phases);
        const ConvAxis across = conv_loop_axis(loop, 1, phase % across_phases);
        taps = (Range){taps.first + taps.count, down.taps * across.taps};
        convolve_phase(plan, patches_region(patches, index), &down, &across, taps, prefetches);
    }
}

static void convolve_regions(const void *context, Worker *worker)
{
    NarrowGroups plan = *(const NarrowGroups *)context;
    patches_take_scratch(&plan.patches, &worker->scratch);
    while (next_piece(worker)) {
        Range regions = worker_range(worker, plan.patches.regions);
        for (int64_t i = 0; i < regions.count; i++)
            convolve_region(&plan, regions.first + i);
    }
}

void CPU_KERNEL(narrow_groups)(const Call *call, CpuLaunch *launch)
{
    int64_t pixels = smaller(shape_rows(call->in[0].shape), shape_rows(call->out[0].shape));
    NarrowGroups plan =
        plan_of(call, launch, smaller(REGION, larger(pixels / launch->threads, LEAST_REGION)));
    const int64_t channels = plan.patches.loop.in.channels;
    plan.weight = SCRATCH_NEW(&launch->shared, Quad, weight_quads(&plan));
    for_each_piece(launch, channels / LINE_FLOATS, pack_weight, &plan);
    for_each_piece(launch, pieces_for(launch, plan.patches.regions, plan.patches.pixels * channels),
                   convolve_regions, &plan);
}

/* Adds some pixels of a region to the gradient. `dy` starts at the first of them. */
static void sum_run(const NarrowGroups *plan, Range pixels, TypedPointer dy, Prefetch *prefetch)
{
    const Patches *patches = &plan->patches;
    const int64_t channels = patches->loop.in.channels;
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        for (int64_t quad = 0; quad < plan->quads; quad++) {
            Quad shuffled[RUN_PIXELS];
            for (int64_t i = 0; i < pixels.count; i++) {
                if (!quad && i % BLOCK_ROWS == 0)
                    prefetch_some(prefetch);
                Vector value = typed_load(dy, i * channels + partner_channel(channel, quad), LANES);
                value = quad ? lanes_xor(value, QUAD) : value;
                UNROLL
                for (int j = 0; j < QUAD; j++)
                    shuffled[i].at[j] = lanes_xor(value, j);
            }
            Quad *gradient = weight_at(plan, channel, quad);
            for (int64_t tap = 0; tap < plan->taps; tap += BLOCK_ROWS) {
                Quad sums[BLOCK_ROWS];
                UNROLL
                for (int i = 0; i < BLOCK_ROWS * QUAD; i++)
                    sums[i / QUAD].at[i % QUAD] = gradient[tap + i / QUAD].at[i % QUAD];
                multiply_block(sums, patches->copy.data + channel, plan->tap_offsets + tap,
                               patches->pixel_offsets + pixels.first, shuffled, pixels.count);
                UNROLL
                for (int i = 0; i < BLOCK_ROWS * QUAD; i++)
                    gradient[tap + i / QUAD].at[i % QUAD] = sums[i / QUAD].at[i % QUAD];
            }
        }
    }
}

static void sum_region(const NarrowGroups *plan, int64_t index)
{
    const Patches *patches = &plan->patches;
    const Image *dy = &patches->loop.out;
    const PatchRegion region = patches_region(patches, index);
    const int64_t pixels = region.samples.count * region.lines.count * dy->width;
    const int64_t start = image_offset(dy, region.samples.first, region.lines.first, 0);
    patches_copy(patches, index);
    Prefetch prefetches[2];
    prefetch_region(prefetches, patches, index + 1, pixels / BLOCK_ROWS);
    for (int64_t first = 0; first < pixels; first += RUN_PIXELS)
        sum_run(
            plan, (Range){first, smaller(RUN_PIXELS, pixels - first)},
            typed_from((TypedPointer){dy->data, patches->loop.bf16}, start + first * dy->channels),
            prefetches);
}

static void sum_slices(const void *context, Worker *worker)
{
    NarrowGroups plan = *(const NarrowGroups *)context;
    const int64_t filter = window_area(&plan.patches.loop) * plan.group;
    patches_take_scratch(&plan.patches, &worker->scratch);
    plan.weight = SCRATCH_NEW(&worker->scratch, Quad, weight_quads(&plan));
    float *staged = SCRATCH_NEW(&worker->scratch, float, LINE_FLOATS *filter);
    while (next_piece(worker)) {
        assert(plan.weight);
        memset(plan.weight, 0, weight_quads(&plan) * sizeof(Quad));
        Range regions = worker_range(worker, plan.patches.regions);
        for (int64_t i = 0; i < regions.count; i++)
            sum_region(&plan, regions.first + i);
        for (int64_t first = 0; first < plan.patches.loop.in.channels; first += LINE_FLOATS) {
            transpose_weight(&plan, staged, first, true);
            typed_copy(typed_from(partial_sums_of(&plan.dw, worker->piece), first * filter),
                       typed_of_floats(staged), LINE_FLOATS * filter);
        }
    }
}

void CPU_KERNEL(narrow_groups_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    NarrowGroups plan = plan_of(call, launch, REGION);
    int64_t least = divide_up(MIN_SLICE_PIXELS, plan.patches.pixels);
    plan.dw =
        partial_sums_new(launch, &call->out[0], slices_for(plan.patches.regions, least), false);
    for_each_piece(launch, plan.dw.slices, sum_slices, &plan);
    partial_sums_combine(launch, &plan.dw);
}
