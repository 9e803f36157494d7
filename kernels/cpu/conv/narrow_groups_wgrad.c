/* The weight's gradient, by slices of the regions. */
#include "kernels/cpu/conv/methods.h"
#include "kernels/cpu/conv/narrow_groups.h"

#include <assert.h>

enum { MIN_SLICE_PIXELS = 1024 };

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
    narrow_groups_prefetch(prefetches, patches, index + 1, pixels / BLOCK_ROWS);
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
            narrow_groups_transpose_weight(&plan, staged, first, true);
            typed_copy(typed_from(partial_sums_of(&plan.dw, worker->piece), first * filter),
                       typed_of_floats(staged), LINE_FLOATS * filter);
        }
    }
}

void CPU_KERNEL(narrow_groups_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    NarrowGroups plan = narrow_groups_plan(call, launch, REGION);
    int64_t least = divide_up(MIN_SLICE_PIXELS, plan.patches.pixels);
    plan.dw =
        partial_sums_new(launch, &call->out[0], slices_for(plan.patches.regions, least), false);
    for_each_piece(launch, plan.dw.slices, sum_slices, &plan);
    partial_sums_combine(launch, &plan.dw);
}
