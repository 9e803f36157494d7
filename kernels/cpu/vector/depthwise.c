/* Convolutions with one filter for each channel, for any window and stride. Each lane is a channel.
 *
 * The image streams through a ring of as many rows as the window has, held in f32 with zeros at
 * both ends. A line of outputs is then a list of strips of taps into the ring, with no edge to test
 * for. Common windows have a strip for each row, whose taps share their loads; others, for each
 * tap. */
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/vector/flow.h"
#include "kernels/cpu/vector/methods.h"

#include <assert.h>

/* Outputs that go together: enough sums to keep the multipliers busy. */
enum { RUN = 8 };

enum { MAX_STRIP_TAPS = 5 };

/* The first of some neighbouring taps, for the first output of a line. */
typedef struct Strip {
    const float *in;
    float *filter;
} Strip;

typedef struct Depthwise {
    Sweep sweep;
    int64_t channels, filter_width; /* the channels again, in whole vectors */
    int64_t area;
    float *ring;
    int64_t margin, ring_stride; /* floats before a row's first pixel, and from row to row */
    float *filter;               /* [area, filter_width]: w, or one sample's dw */
    float *total;                /* the same, of all samples */
    Strip *strips;
    int64_t scratch_bytes;
} Depthwise;

/* Up to RUN outputs of a line. Distances are in elements. */
typedef struct Run {
    const Strip *strips;
    int64_t strip_count, outputs, channels;
    int64_t taps, stride; /* in a strip, and in pixels from one output's inputs to the next's */
    int64_t in_at, filter_step;
    Flow out;
    int64_t out_step;
    /* The processor does not foresee our order, so each vector of channels fetches its share of
     * what comes next: `in_pace` elements of the image's next rows, and `out_pace` of `out`. */
    Flow in;
    int64_t in_ahead, in_pace, out_ahead, out_pace;
} Run;

static Depthwise depthwise_of(const Call *call, void *memory)
{
    Sweep sweep = sweep_of(call);
    const Window *window = &sweep.window;
    Depthwise plan = {.sweep = sweep,
                      .channels = sweep.in.channels,
                      .filter_width = round_up(sweep.in.channels, LANES),
                      .area = (int64_t)window->size[0] * window->size[1]};
    /* The last run of a line reads on as if it were whole, and so does the last vector. */
    int64_t before = 0;
    int64_t end = sweep.in.width;
    for (int64_t phase = 0; phase < sweep_phases(&sweep, 1); phase++) {
        Axis across = sweep_axis(&sweep, 1, phase);
        before = larger(before, -across.in.first);
        end = larger(end, step_at(across.in, round_up(across.outputs, RUN) - 1) + across.taps);
    }
    plan.margin = before * plan.channels;
    plan.ring_stride = odd_lines((before + end) * plan.channels + LANES);
    Scratch scratch = {.base = memory};
    plan.ring = SCRATCH_NEW(&scratch, float, window->size[0] * plan.ring_stride);
    plan.filter = SCRATCH_NEW(&scratch, float, plan.area *plan.filter_width);
    plan.total = SCRATCH_NEW(&scratch, float, plan.area *plan.filter_width);
    plan.strips = SCRATCH_NEW(&scratch, Strip, plan.area);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t depthwise_scratch_bytes(const Call *call)
{
    return depthwise_of(call, NULL).scratch_bytes;
}

/* A strip of one tap takes any stride, which then goes into the distance between its inputs. */
typedef struct Form {
    int taps, stride;
    int64_t pitch;
} Form;

/* For one whole vector of channels, whose first output is at the start of `out`. */
typedef void Visit(const Run *run, Form form, Flow out, int64_t out_step, int64_t c);

INLINE void store_outputs(Flow out, int64_t step, const Vector *values, int64_t count)
{
    UNROLL
    for (int i = 0; i < RUN; i++)
        if (i < count)
            flow_store(out, i * step, values[i], LANES);
}

INLINE void load_outputs(Vector *values, Flow out, int64_t step, int64_t count)
{
    UNROLL
    for (int i = 0; i < RUN; i++)
        values[i] = i < count ? flow_load(out, i * step, LANES) : vector_of(0);
}

/* Loads each input of a strip once. Its product with a tap adds to an output or, for the filter's
 * gradient, its product with an output adds to a tap. */
INLINE void multiply_strip(Vector *outputs, Vector *taps, const float *in, Form form, bool to_taps)
{
#pragma GCC unroll 32
    for (int at = 0; at < (RUN - 1) * form.stride + form.taps; at++) {
        Vector value = vector_load(in + at * form.pitch, LANES);
        UNROLL
        for (int tap = 0; tap < form.taps; tap++) {
            int i = (at - tap) / form.stride;
            if (at < tap || (at - tap) % form.stride != 0 || i >= RUN)
                continue;
            if (to_taps)
                taps[tap] = vector_multiply_add(value, outputs[i], taps[tap]);
            else
                outputs[i] = vector_multiply_add(value, taps[tap], outputs[i]);
        }
    }
}

INLINE void convolve(const Run *run, Form form, Flow out, int64_t out_step, int64_t c)
{
    Vector sums[RUN] = {0};
    for (const Strip *strip = run->strips; strip < run->strips + run->strip_count; strip++) {
        Vector weights[MAX_STRIP_TAPS];
        UNROLL
        for (int tap = 0; tap < form.taps; tap++)
            weights[tap] = vector_load(strip->filter + tap * run->filter_step + c, LANES);
        multiply_strip(sums, weights, strip->in + run->in_at + c, form, false);
    }
    if (out.bf16)
        store_outputs((Flow){out.data, true}, out_step, sums, run->outputs);
    else
        store_outputs((Flow){out.data, false}, out_step, sums, run->outputs);
}

INLINE void correlate(const Run *run, Form form, Flow dy, int64_t dy_step, int64_t c)
{
    Vector gradients[RUN];
    if (dy.bf16)
        load_outputs(gradients, (Flow){dy.data, true}, dy_step, run->outputs);
    else
        load_outputs(gradients, (Flow){dy.data, false}, dy_step, run->outputs);
    for (const Strip *strip = run->strips; strip < run->strips + run->strip_count; strip++) {
        Vector sums[MAX_STRIP_TAPS] = {0};
        multiply_strip(gradients, sums, strip->in + run->in_at + c, form, true);
        UNROLL
        for (int tap = 0; tap < form.taps; tap++) {
            float *sum = strip->filter + tap * run->filter_step + c;
            vector_store(sum, vector_load(sum, LANES) + sums[tap], LANES);
        }
    }
}

INLINE void visit_vectors(Visit *visit, const Run *shared, Form form, Range channels)
{
    const Run run = *shared; /* a copy, which the compiler knows that no store changes */
    for (int64_t i = 0; i < channels.count / LANES; i++) {
        flow_fetch(run.in, run.in_ahead + i * run.in_pace, run.in_pace);
        flow_fetch(run.out, run.out_ahead + i * run.out_pace, run.out_pace);
        visit(&run, form, flow_from(run.out, i * LANES), run.out_step, channels.first + i * LANES);
    }
}

static int64_t strip_taps(const Axis *across)
{
    bool common = (across->taps == 3 || across->taps == 5) && across->in.step <= 2;
    return common ? across->taps : 1;
}

/* Of the whole vectors among `channels`. Has a loop for each strip that strip_taps gives. */
INLINE void visit_form(Visit *visit, const Run *run, Range channels)
{
    if (run->taps == 1)
        visit_vectors(visit, run, (Form){1, 1, run->stride * run->channels}, channels);
    else if (run->taps == 3 && run->stride == 1)
        visit_vectors(visit, run, (Form){3, 1, run->channels}, channels);
    else if (run->taps == 3)
        visit_vectors(visit, run, (Form){3, 2, run->channels}, channels);
    else if (run->stride == 1)
        visit_vectors(visit, run, (Form){5, 1, run->channels}, channels);
    else
        visit_vectors(visit, run, (Form){5, 2, run->channels}, channels);
}

static void visit_channels(const Run *run, Range channels, bool to_filter)
{
    if (to_filter)
        visit_form(correlate, run, channels);
    else
        visit_form(convolve, run, channels);
}

/* The last channels, if they fill no vector, go by way of a copy. */
static void visit_run(const Run *run, bool to_filter)
{
    visit_channels(run, (Range){0, run->channels}, to_filter);
    int64_t left = run->channels % LANES;
    if (!left)
        return;
    float copy[RUN * LANES] = {0};
    Flow out = flow_from(run->out, run->channels - left);
    Run last = *run;
    last.out = flow_of_floats(copy);
    last.out_step = LANES;
    last.in_pace = last.out_pace = 0;
    if (to_filter)
        flow_copy_rows(last.out, LANES, out, run->out_step, run->outputs, left);
    visit_channels(&last, (Range){run->channels - left, LANES}, to_filter);
    if (!to_filter)
        flow_copy_rows(out, run->out_step, last.out, LANES, run->outputs, left);
}

static float *ring_row(const Depthwise *plan, int64_t row)
{
    return plan->ring + row % plan->sweep.window.size[0] * plan->ring_stride + plan->margin;
}

/* Of output i down the image, leaving out the rows that are padding. Returns how many. */
static int64_t list_strips(const Depthwise *plan, const Axis *down, int64_t i, const Axis *across)
{
    Strip *strip = plan->strips;
    int64_t top = step_at(down->in, i);
    for (int64_t r = larger(0, -top); r < smaller(down->taps, plan->sweep.in.height - top); r++) {
        const float *in = ring_row(plan, top + r) + across->in.first * plan->channels;
        int64_t cell = step_at(down->tap, r) * plan->sweep.window.size[1];
        for (int64_t s = 0; s < across->taps; s += strip_taps(across))
            *strip++ =
                (Strip){in + s * plan->channels,
                        plan->filter + (cell + step_at(across->tap, s)) * plan->filter_width};
    }
    return strip - plan->strips;
}

static void visit_line(const Run *run, int64_t outputs, bool to_filter)
{
    for (int64_t first = 0; first < outputs; first += RUN) {
        Run part = *run;
        part.outputs = smaller(RUN, outputs - first);
        part.in_at = first * run->stride * run->channels;
        part.out = flow_from(run->out, first * run->out_step);
        part.in_ahead += first / RUN * (run->channels / LANES) * run->in_pace;
        visit_run(&part, to_filter);
    }
}

static void sweep_sample(const Depthwise *plan, int64_t n, bool to_filter)
{
    const Sweep *sweep = &plan->sweep;
    const Flow in = {sweep->in.data, sweep->bf16};
    const Flow out = {sweep->out.data, sweep->bf16};
    int64_t phases = sweep_phases(sweep, 0);
    int64_t copied = 0; /* rows */
    for (int64_t row = 0; row < sweep->out.height; row++) {
        Axis down = sweep_axis(sweep, 0, row % phases);
        int64_t end = smaller(step_at(down.in, row / phases) + down.taps, sweep->in.height);
        for (; copied < end; copied++)
            flow_copy(flow_of_floats(ring_row(plan, copied)),
                      flow_from(in, image_offset(&sweep->in, n, copied, 0)),
                      sweep->in.width * plan->channels);
        for (int64_t phase = 0; phase < sweep_phases(sweep, 1); phase++) {
            Axis across = sweep_axis(sweep, 1, phase);
            Run run = {
                .strips = plan->strips,
                .strip_count = list_strips(plan, &down, row / phases, &across),
                .channels = plan->channels,
                .taps = strip_taps(&across),
                .stride = across.in.step,
                .filter_step = across.tap.step * plan->filter_width,
                .out = flow_from(out, image_offset(&sweep->out, n, row, across.out.first)),
                .out_step = across.out.step * plan->channels,
                .in = in,
                .in_ahead = image_offset(&sweep->in, n, copied, 0),
                .in_pace =
                    phase ? 0 : RUN * LANES * across.in.step * smaller(down.in.step, down.taps),
                .out_ahead = RUN * across.out.step * plan->channels,
                .out_pace = phase ? 0 : RUN * LANES * across.out.step,
            };
            visit_line(&run, across.outputs, to_filter);
        }
    }
}

static Depthwise prepare(const Call *call, void *scratch)
{
    assert(scratch);
    return depthwise_of(call, memset(scratch, 0, depthwise_scratch_bytes(call)));
}

/* `total` serves to hold the filter in f32, as [channels, area]. */
static void run_depthwise(const Call *call, void *scratch)
{
    const Depthwise plan = prepare(call, scratch);
    flow_copy(flow_of_floats(plan.total), flow_of(&call->in[1]), plan.channels * plan.area);
    matrix_transpose((Matrix){plan.filter, plan.filter_width}, (Matrix){plan.total, plan.area},
                     plan.channels, plan.area);
    for (int64_t n = 0; n < plan.sweep.in.samples; n++)
        sweep_sample(&plan, n, false);
}

static void run_depthwise_filter_gradient(const Call *call, void *scratch)
{
    const Depthwise plan = prepare(call, scratch);
    for (int64_t n = 0; n < plan.sweep.in.samples; n++) {
        sweep_sample(&plan, n, true);
        for (int64_t i = 0; i < plan.area * plan.filter_width; i += LANES) {
            vector_store(plan.total + i,
                         vector_load(plan.total + i, LANES) + vector_load(plan.filter + i, LANES),
                         LANES);
            vector_store(plan.filter + i, vector_of(0), LANES);
        }
    }
    matrix_transpose((Matrix){plan.filter, plan.area}, (Matrix){plan.total, plan.filter_width},
                     plan.area, plan.channels);
    flow_copy(flow_of(&call->out[0]), flow_of_floats(plan.filter), plan.channels * plan.area);
}

CPU_KERNEL(depthwise) = {.run = run_depthwise, .scratch_bytes = depthwise_scratch_bytes};
CPU_KERNEL(depthwise_filter_gradient) = {.run = run_depthwise_filter_gradient,
                                         .scratch_bytes = depthwise_scratch_bytes};
