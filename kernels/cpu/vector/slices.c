/* A convolution as a product of the filter and the matrix of patches, for many channels. That
 * matrix is gathered in cache a slice at a time, for a block of pixels. A slice is part of one row
 * of the window, which is contiguous in the image. bf16 is widened as it is gathered. */
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/vector/flow.h"
#include "kernels/cpu/vector/methods.h"

#include <assert.h>

enum {
    MAX_DEPTH = 256, /* of a slice, so that a panel of the filter fits the first cache */
    BLOCK_PIXELS = 24 * BLOCK_ROWS,
    /* A filter this small stays in that cache whole. Blocks are then small too, so that the images
     * are read and written in order, and half that where few products share the fetching. */
    SMALL_FILTER_FLOATS = 6144,
    SMALL_BLOCK_PIXELS = 4 * BLOCK_ROWS,
};

typedef struct Slices {
    Sweep sweep;
    Axis down, across; /* of the phase */
    int64_t pixels;    /* outputs of the phase */
    int64_t block_pixels;
    Matrix patches; /* [block_pixels, MAX_DEPTH] */
    Matrix outputs; /* [block_pixels, out channels] */
    float *filter;  /* for each slice, panels of [depth, PANEL]; or dw in f32 */
    int64_t scratch_bytes;
} Slices;

/* Elements of row `row` of the window, counted across its taps and their channels. */
typedef struct Slice {
    int64_t row, first, depth;
} Slice;

static Slices slices_of(const Call *call, void *memory)
{
    Slices plan = {.sweep = sweep_of(call)};
    const Sweep *sweep = &plan.sweep;
    int64_t taps = sweep->in.channels * sweep->window.size[0] * sweep->window.size[1];
    int64_t floats = taps * round_up(sweep->out.channels, PANEL);
    bool filter_gradient = call->kernel == KERNEL_CONV_FILTER_GRADIENT;
    plan.block_pixels = BLOCK_PIXELS;
    if (floats <= SMALL_FILTER_FLOATS)
        plan.block_pixels = SMALL_BLOCK_PIXELS / (sweep->in.channels > sweep->out.channels ? 2 : 1);
    plan.patches.stride = odd_lines(smaller(MAX_DEPTH, sweep->in.channels * sweep->window.size[1]));
    plan.outputs.stride = odd_lines(sweep->out.channels);
    Scratch scratch = {.base = memory};
    /* A panel's filters pass through it too, and may be more than a small block's pixels. */
    int64_t rows = larger(plan.block_pixels, PANEL);
    plan.patches.data = SCRATCH_NEW(&scratch, float, rows *plan.patches.stride);
    plan.outputs.data = SCRATCH_NEW(&scratch, float, plan.block_pixels *plan.outputs.stride);
    plan.filter = filter_gradient && !sweep->bf16 ? sweep->w : SCRATCH_NEW(&scratch, float, floats);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t slices_scratch_bytes(const Call *call)
{
    return slices_of(call, NULL).scratch_bytes;
}

static void start_phase(Slices *plan, int64_t down, int64_t across)
{
    plan->down = sweep_axis(&plan->sweep, 0, down);
    plan->across = sweep_axis(&plan->sweep, 1, across);
    plan->pixels = plan->sweep.out.samples * plan->down.outputs * plan->across.outputs;
}

/* Steps through the slices, from a zeroed one. Those of a row have nearly the same depth. */
static bool next_slice(Slice *slice, const Slices *plan)
{
    int64_t length = plan->across.taps * plan->sweep.in.channels;
    slice->first += slice->depth;
    if (slice->first == length)
        *slice = (Slice){.row = slice->row + 1};
    int64_t left = length - slice->first;
    if (left == 0 || slice->row >= plan->down.taps)
        return false;
    slice->depth = left <= MAX_DEPTH ? left : round_up(left / divide_up(left, MAX_DEPTH), PANEL);
    return true;
}

/* An output of the phase. */
typedef struct Place {
    int64_t sample, row, column;
} Place;

static Place place_of(const Slices *plan, int64_t pixel)
{
    int64_t line = pixel / plan->across.outputs;
    return (Place){line / plan->down.outputs, line % plan->down.outputs,
                   pixel % plan->across.outputs};
}

INLINE void place_advance(Place *place, const Slices *plan)
{
    if (++place->column < plan->across.outputs)
        return;
    place->column = 0;
    if (++place->row == plan->down.outputs)
        *place = (Place){.sample = place->sample + 1};
}

/* The rows of a wide matrix would fall into few sets of the cache. */
static bool serves_in_place(const Sweep *sweep, int64_t channels)
{
    return !sweep->bf16 && channels % (4 * LINE_FLOATS) != 0;
}

/* Some channels of consecutive pixels, where they lie or else copied to `buffer`. */
static Matrix view_pixels(Matrix buffer, const Sweep *sweep, const Image *image, Range block,
                          Range channels)
{
    Flow from =
        flow_from((Flow){image->data, sweep->bf16}, block.first * image->channels + channels.first);
    if (serves_in_place(sweep, image->channels))
        return (Matrix){from.data, image->channels};
    flow_copy_rows(flow_of_floats(buffer.data), buffer.stride, from, image->channels, block.count,
                   channels.count);
    return buffer;
}

static bool is_pointwise(const Window *window)
{
    const Window pointwise = {.size = {1, 1}, .stride = {1, 1}};
    return memcmp(window, &pointwise, sizeof pointwise) == 0;
}

static Matrix gather(const Slices *plan, Range block, Slice slice)
{
    const Sweep *sweep = &plan->sweep;
    const Image *in = &sweep->in;
    if (is_pointwise(&sweep->window))
        return view_pixels(plan->patches, sweep, in, block, (Range){slice.first, slice.depth});
    Place place = place_of(plan, block.first);
    for (int64_t i = 0; i < block.count; i++, place_advance(&place, plan)) {
        float *to = plan->patches.data + i * plan->patches.stride;
        int64_t row = step_at(plan->down.in, place.row) + slice.row;
        int64_t start = step_at(plan->across.in, place.column) * in->channels + slice.first;
        int64_t first = larger(0, -start);
        int64_t end = row < 0 || row >= in->height
                          ? 0
                          : smaller(slice.depth, in->width * in->channels - start);
        if (end - first < slice.depth)
            memset(to, 0, slice.depth * sizeof(float));
        if (first < end)
            flow_copy(flow_of_floats(to + first),
                      flow_from((Flow){in->data, sweep->bf16},
                                image_offset(in, place.sample, row, 0) + start + first),
                      end - first);
    }
    return plan->patches;
}

static void scatter(const Slices *plan, Range block)
{
    const Image *out = &plan->sweep.out;
    Place place = place_of(plan, block.first);
    for (int64_t i = 0; i < block.count;) {
        int64_t count = smaller(block.count - i, plan->across.outputs - place.column);
        int64_t at = image_offset(out, place.sample, step_at(plan->down.out, place.row),
                                  step_at(plan->across.out, place.column));
        flow_copy_rows(flow_from((Flow){out->data, plan->sweep.bf16}, at),
                       plan->across.out.step * out->channels,
                       flow_of_floats(plan->outputs.data + i * plan->outputs.stride),
                       plan->outputs.stride, count, out->channels);
        i += count;
        place.column += count - 1;
        place_advance(&place, plan);
    }
}

/* Where the slice starts in one filter of w or dw. */
static int64_t slice_offset(const Sweep *sweep, Slice slice)
{
    return slice.row * sweep->window.size[1] * sweep->in.channels + slice.first;
}

static void pack_panel(float *panel, const Slices *plan, Slice slice, Range columns)
{
    const Sweep *sweep = &plan->sweep;
    const Flow w = {sweep->w, sweep->bf16};
    int64_t area = (int64_t)sweep->window.size[0] * sweep->window.size[1];
    if (!sweep->turned) {
        const Image filters = {sweep->w, .channels = area * sweep->in.channels};
        Matrix rows = view_pixels(plan->patches, sweep, &filters, columns,
                                  (Range){slice_offset(sweep, slice), slice.depth});
        matrix_transpose((Matrix){panel, PANEL}, rows, columns.count, slice.depth);
        return;
    }
    for (int64_t i = 0; i < slice.depth;) {
        int64_t filter = (slice.first + i) % sweep->in.channels;
        int64_t count = smaller(slice.depth - i, sweep->in.channels - filter);
        int64_t cell = step_at(plan->down.tap, slice.row) * sweep->window.size[1] +
                       step_at(plan->across.tap, (slice.first + i) / sweep->in.channels);
        flow_copy_rows(flow_of_floats(panel + i * PANEL), PANEL,
                       flow_from(w, (filter * area + cell) * sweep->out.channels + columns.first),
                       area * sweep->out.channels, count, columns.count);
        i += count;
    }
}

static void pack_filter(const Slices *plan)
{
    int64_t channels = plan->sweep.out.channels;
    float *panel = plan->filter;
    for (Slice slice = {0}; next_slice(&slice, plan);)
        for (int64_t k = 0; k < channels; k += PANEL, panel += slice.depth * PANEL)
            pack_panel(panel, plan, slice, (Range){k, smaller(PANEL, channels - k)});
}

/* The processor does not foresee the order of a product, so where a small block's pixels are
 * consecutive, each product fetches its share of the next block's. */
INLINE void fetch_next_block(const Slices *plan, Range block, int64_t part, int64_t parts)
{
    const Sweep *sweep = &plan->sweep;
    if (plan->block_pixels > SMALL_BLOCK_PIXELS || !is_pointwise(&sweep->window))
        return;
    Range pixels = range_part(block.count, parts, part);
    pixels.first += block.first + block.count;
    flow_fetch((Flow){sweep->in.data, sweep->bf16}, pixels.first * sweep->in.channels,
               pixels.count * sweep->in.channels);
    flow_fetch((Flow){sweep->out.data, sweep->bf16}, pixels.first * sweep->out.channels,
               pixels.count * sweep->out.channels);
}

static void convolve_block(const Slices *plan, Range block)
{
    const Image *out = &plan->sweep.out;
    bool in_place = !plan->sweep.bf16 && plan->down.out.step == 1 && plan->across.out.step == 1;
    Matrix y =
        in_place ? (Matrix){out->data + block.first * out->channels, out->channels} : plan->outputs;
    float *panel = plan->filter;
    for (Slice slice = {0}; next_slice(&slice, plan);) {
        Matrix patches = gather(plan, block, slice);
        for (int64_t k = 0; k < out->channels; k += PANEL, panel += slice.depth * PANEL) {
            fetch_next_block(plan, block, k / PANEL, divide_up(out->channels, PANEL));
            matrix_multiply(&(Product){
                .y = {y.data + k, y.stride},
                .a = {patches.data, .row_stride = patches.stride, .depth_stride = 1},
                .b = {panel, PANEL},
                .rows = block.count,
                .columns = smaller(PANEL, out->channels - k),
                .depth = slice.depth,
                .add = slice.row > 0 || slice.first > 0,
            });
        }
    }
    if (!in_place)
        scatter(plan, block);
}

static void run_slices(const Call *call, void *scratch)
{
    assert(scratch);
    Slices plan = slices_of(call, scratch);
    for (int64_t down = 0; down < sweep_phases(&plan.sweep, 0); down++) {
        for (int64_t across = 0; across < sweep_phases(&plan.sweep, 1); across++) {
            start_phase(&plan, down, across);
            pack_filter(&plan);
            if (plan.down.taps == 0 || plan.across.taps == 0)
                memset(plan.outputs.data, 0,
                       plan.block_pixels * plan.outputs.stride * sizeof(float));
            for (int64_t first = 0; first < plan.pixels; first += plan.block_pixels)
                convolve_block(&plan,
                               (Range){first, smaller(plan.block_pixels, plan.pixels - first)});
        }
    }
}

static void run_slices_filter_gradient(const Call *call, void *scratch)
{
    assert(scratch);
    Slices plan = slices_of(call, scratch);
    const Sweep *sweep = &plan.sweep;
    int64_t filters = sweep->out.channels;
    int64_t taps = shape_elements(call->out[0].shape) / filters;
    int64_t step = plan.block_pixels / 2; /* filters in one product */
    start_phase(&plan, 0, 0);
    for (int64_t first = 0; first < plan.pixels; first += plan.block_pixels) {
        Range block = {first, smaller(plan.block_pixels, plan.pixels - first)};
        Matrix dy = view_pixels(plan.outputs, sweep, &sweep->out, block, (Range){0, filters});
        for (Slice slice = {0}; next_slice(&slice, &plan);) {
            Matrix patches = gather(&plan, block, slice);
            for (int64_t k = 0; k < filters; k += step) {
                fetch_next_block(&plan, block, k / step, divide_up(filters, step));
                matrix_multiply(&(Product){
                    .y = {plan.filter + k * taps + slice_offset(sweep, slice), taps},
                    .a = {dy.data + k, .row_stride = 1, .depth_stride = dy.stride},
                    .b = patches,
                    .rows = smaller(step, filters - k),
                    .columns = slice.depth,
                    .depth = block.count,
                    .add = first > 0,
                });
            }
        }
    }
    if (sweep->bf16)
        flow_copy(flow_of(&call->out[0]), flow_of_floats(plan.filter), filters * taps);
}

CPU_KERNEL(slices) = {.run = run_slices, .scratch_bytes = slices_scratch_bytes};
CPU_KERNEL(slices_filter_gradient) = {.run = run_slices_filter_gradient,
                                      .scratch_bytes = slices_scratch_bytes};
