/* The convolution and its input gradient, and what the weight's gradient shares with them. */
#include "kernels/cpu/conv/narrow_groups.h"

#include "kernels/cpu/conv/methods.h"

enum { LEAST_REGION = 48 }; /* many threads need smaller regions, which cut no sum */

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

NarrowGroups narrow_groups_plan(const Call *call, CpuLaunch *launch, int64_t region)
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

void narrow_groups_transpose_weight(const NarrowGroups *plan, float *filters, int64_t first,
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
        narrow_groups_transpose_weight(plan, staged, first, false);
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

void narrow_groups_prefetch(Prefetch prefetches[2], const Patches *patches, int64_t index,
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
    narrow_groups_prefetch(prefetches, patches, index + 1, phases * patches->pixels / BLOCK_ROWS);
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
    NarrowGroups plan = narrow_groups_plan(
        call, launch, smaller(REGION, larger(pixels / launch->threads, LEAST_REGION)));
    const int64_t channels = plan.patches.loop.in.channels;
    plan.weight = SCRATCH_NEW(&launch->shared, Quad, weight_quads(&plan));
    for_each_piece(launch, channels / LINE_FLOATS, pack_weight, &plan);
    for_each_piece(launch, pieces_for(launch, plan.patches.regions, plan.patches.pixels * channels),
                   convolve_regions, &plan);
}
