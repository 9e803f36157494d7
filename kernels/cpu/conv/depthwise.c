#include "kernels/cpu/conv/depthwise.h"

#include "kernels/cpu/conv_loop.h"

#include <assert.h>

/* A band has about this many pixels of x, and at most this many floats. */
enum { BAND_PIXELS = 384, BAND_FLOATS = 64 << 10 };

typedef struct Depthwise {
    FusedNorms *fused;
    ConvLoop loop; /* from a to y, or from g to da */
    int64_t phases[2];
    ConvAxis *axes[2];
    int64_t band; /* rows of the loop's output */
    Vector *plane;
    int64_t margin, pitch; /* vectors before a row's first pixel, and from row to row */
    int64_t area;
    Vector *weight, *gradient; /* [vectors of channels, area] */
    Vector *sums, *a, *recent; /* see DepthwisePhase */
    Vector *unnormed;
    int64_t *offsets;
    float *staged; /* w or dw in f32, [channels, area] */
} Depthwise;

/* The input rows of the ConvLoop, padding included, that these output rows read. They start in the
 * first phase. */
static Range rows_read(const Depthwise *plan, Range rows)
{
    int64_t top = INT64_MAX;
    int64_t end = INT64_MIN;
    for (const ConvAxis *down = plan->axes[0]; down < plan->axes[0] + plan->phases[0]; down++) {
        if (!down->taps)
            continue;
        int64_t last = (rows.first + rows.count - 1) / down->out.step;
        top = smaller(top, step_at(down->in, rows.first / down->out.step));
        end = larger(end, step_at(down->in, last) + conv_axis_span(down));
    }
    return top < end ? (Range){top, end - top} : (Range){0};
}

static int64_t dilated_height(const FusedNorms *fused)
{
    return conv_dilated_window(fused->call->parameters).size[0];
}

static int64_t band_rows(const FusedNorms *fused)
{
    int64_t stride = fused->window.stride[0];
    int64_t pixels = smaller(BAND_PIXELS, BAND_FLOATS / fused->in.channels);
    int64_t most = larger(dilated_height(fused) / 2 + 1, pixels / fused->in.width / stride);
    int64_t height = fused->backward ? divide_up(fused->in.height, stride) : fused->out.height;
    int64_t rows = even_share(height, most);
    return fused->backward ? smaller(rows * stride, fused->in.height) : rows;
}

static int64_t sample_bands(const FusedNorms *fused)
{
    return divide_up(fused->backward ? fused->in.height : fused->out.height, band_rows(fused));
}

/* Some channels of each pixel are slower to fetch than all of them, and an expansion's gradient
 * sums over all. */
FusedCut depthwise_cut(const FusedNorms *fused)
{
    enum { COPY_COST = 32 };
    int64_t unit = fused->expansion.x.data ? fused->in.channels : 2 * LINE_FLOATS;
    return (FusedCut){fused->in.samples / fused->spans * sample_bands(fused),
                      {fused->in.channels, unit, 2 * LINE_FLOATS},
                      COPY_COST + (int64_t)fused->window.size[0] * fused->window.size[1]};
}

static Depthwise depthwise_of(FusedNorms *fused, Scratch *scratch)
{
    bool backward = fused->backward;
    const Window *window = &fused->window;
    const ConvParameters *conv = fused->call->parameters;
    Depthwise plan = {
        .fused = fused,
        .loop = {backward ? fused->out : fused->in, backward ? fused->in : fused->out,
                 .window = *window, .is_dgrad = backward,
                 .dilation = {conv_dilation(conv, 0), conv_dilation(conv, 1)}},
        .band = band_rows(fused),
        .area = (int64_t)window->size[0] * window->size[1],
    };
    for (int axis = 0; axis < 2; axis++) {
        plan.phases[axis] = conv_loop_phases(&plan.loop, axis);
        plan.axes[axis] = SCRATCH_NEW(scratch, ConvAxis, plan.phases[axis]);
        for (int64_t phase = 0; scratch->base && phase < plan.phases[axis]; phase++)
            plan.axes[axis][phase] = conv_loop_axis(&plan.loop, axis, phase);
    }
    int64_t end = plan.loop.in.width;
    for (int64_t phase = 0; phase < plan.phases[1]; phase++) {
        ConvAxis across = conv_loop_axis(&plan.loop, 1, phase);
        plan.margin = larger(plan.margin, -across.in.first);
        end = larger(end, step_at(across.in, across.outputs - 1) + conv_axis_span(&across));
    }
    plan.pitch = plan.margin + end;
    int64_t rows = backward ? plan.band + dilated_height(fused) + 1
                            : (plan.band - 1) * window->stride[0] + dilated_height(fused);
    int64_t taps = divide_up(fused->in.channels, LANES) * plan.area;
    int64_t before = scratch->bytes;
    plan.plane =
        SCRATCH_NEW(scratch, Vector,
                    rows * plan.pitch + DEPTHWISE_BLOCK * smaller(window->stride[1], plan.pitch));
    plan.weight = SCRATCH_NEW(scratch, Vector, taps);
    plan.gradient = SCRATCH_NEW(scratch, Vector, taps);
    plan.sums = SCRATCH_NEW(scratch, Vector, plan.loop.out.width + DEPTHWISE_BLOCK);
    if (scratch->base)
        memset(plan.plane, 0, scratch->bytes - before);
    plan.a = SCRATCH_NEW(scratch, Vector, plan.loop.out.width);
    plan.recent = SCRATCH_NEW(scratch, Vector, plan.area + DEPTHWISE_BLOCK);
    if (fused->y_norm.weight)
        plan.unnormed = SCRATCH_NEW(scratch, Vector, plan.band * plan.loop.out.width);
    plan.offsets = SCRATCH_NEW(scratch, int64_t, plan.area + DEPTHWISE_BLOCK);
    plan.staged = SCRATCH_NEW(scratch, float, LANES *plan.area);
    if (fused->expansion.x.data) {
        expansion_take_scratch(&fused->expansion, scratch, rows * fused->in.width);
        fused->x = typed_of_floats(fused->expansion.e);
        fused->dx = typed_of_floats(fused->expansion.de);
    }
    return plan;
}

static Range within(Range rows, int64_t height)
{
    int64_t first = smaller(larger(0, rows.first), height);
    return (Range){first, larger(0, smaller(rows.first + rows.count, height) - first)};
}

static Range pixels_of(const Image *image, int64_t sample, Range rows)
{
    return (Range){(sample * image->height + rows.first) * image->width, rows.count * image->width};
}

/* A band of output rows, and the input row that the plane starts with. */
typedef struct DepthwiseBand {
    Range rows, pixels; /* the pixels count within the tensor, or within an expansion's band */
    int64_t top;
} DepthwiseBand;

static void convolve_plane(const Depthwise *plan, const DepthwiseBand *band, int64_t channel)
{
    const ConvLoop *loop = &plan->loop;
    int64_t width = loop->window.size[1];
    int64_t ahead = (band->pixels.first + band->pixels.count) * loop->out.channels +
                    channel * band->pixels.count;
    if (loop->is_dgrad && plan->fused->expansion.x.data)
        ahead = 0; /* the next band takes the same memory */
    for (int64_t row = 0; row < smaller(plan->phases[0], band->rows.count); row++) {
        const ConvAxis *down = &plan->axes[0][row];
        int64_t top =
            down->taps ? step_at(down->in, band->rows.first / down->out.step) - band->top : 0;
        for (const ConvAxis *across = plan->axes[1]; across < plan->axes[1] + plan->phases[1];
             across++) {
            int64_t tap = channel / LANES * plan->area;
            if (down->taps && across->taps)
                tap += down->tap.first * width + across->tap.first;
            DepthwisePhase phase = {
                .pixel = band->pixels.first + row * loop->out.width + across->out.first,
                .channel = channel,
                .lines = divide_up(band->rows.count - row, down->out.step),
                .outputs = across->outputs,
                .line_step = down->out.step * loop->out.width,
                .step = across->out.step,
                .in = plan->plane + top * plan->pitch + plan->margin + across->in.first,
                .pitch = down->spacing * plan->pitch,
                .spacing = across->spacing,
                .in_line = down->in.step * plan->pitch,
                .in_step = smaller(across->in.step, plan->pitch),
                .rows = down->taps,
                .taps = across->taps,
                .weight = plan->weight + tap,
                .gradient = plan->gradient + tap,
                .sums = plan->sums,
                .a = plan->a,
                .offsets = plan->offsets,
                .recent = plan->recent,
                .row_step = down->tap.step * width,
                .tap_step = across->tap.step,
                .unnormed = plan->unnormed,
                .ahead = ahead,
            };
            if (loop->is_dgrad)
                depthwise_backward(plan->fused, &phase);
            else
                depthwise_forward(plan->fused, &phase);
            ahead += phase.lines * phase.outputs * LANES;
        }
    }
}

/* The rows that the next band loads follow these in memory, even in the next sample. */
static void prefetch_next_band(const Depthwise *plan, int64_t sample, const DepthwiseBand *band,
                               Range read)
{
    const ConvLoop *loop = &plan->loop;
    int64_t after = band->rows.first + band->rows.count;
    bool is_last = after == loop->out.height;
    Range next = within((Range){is_last ? 0 : after, plan->band}, loop->out.height);
    Range rows = within(rows_read(plan, next), loop->in.height);
    int64_t known = is_last ? 0 : larger(0, read.first + read.count - rows.first);
    Range pixels =
        pixels_of(&loop->in, sample + is_last, (Range){rows.first + known, rows.count - known});
    int64_t work = read.count * loop->in.width + depthwise_work(band->pixels.count, plan->area) /
                                                     plan->phases[0] / plan->phases[1];
    work += plan->unnormed ? band->pixels.count : 0;
    const Range none = {0};
    bool loads_x = !loop->is_dgrad && !plan->fused->expansion.x.data;
    fused_plan_prefetch(plan->fused, loads_x ? pixels : none, loop->is_dgrad ? pixels : none,
                        work * divide_up(plan->fused->channels.count, LANES));
}

static void run_band(const Depthwise *plan, int64_t sample, Range rows)
{
    const ConvLoop *loop = &plan->loop;
    Range padded = rows_read(plan, rows);
    Range read = within(padded, loop->in.height);
    DepthwiseBand band = {rows, pixels_of(&loop->out, sample, rows), padded.first};
    int64_t above = read.count ? read.first - padded.first : 0;
    memset(plan->plane, 0, above * plan->pitch * sizeof(Vector));
    memset(plan->plane + (above + read.count) * plan->pitch, 0,
           (padded.count - above - read.count) * plan->pitch * sizeof(Vector));
    prefetch_next_band(plan, sample, &band, read);
    PixelBlock block = {.pixel = pixels_of(&loop->in, sample, read).first,
                        .lines = read.count,
                        .pixels = loop->in.width,
                        .data = (float *)(plan->plane + above * plan->pitch + plan->margin),
                        .line_step = plan->pitch * LANES};
    Expansion *expansion = plan->fused->expansion.x.data ? &plan->fused->expansion : NULL;
    if (expansion && loop->is_dgrad) {
        expansion_forward(expansion, band.pixels);
        band.pixels.first = 0;
    } else if (expansion) {
        expansion_forward(expansion, pixels_of(&loop->in, sample, read));
        block.pixel = 0;
    }
    const Range channels = plan->fused->channels;
    for (int64_t c = 0; c < channels.count; c += LANES) {
        block.channel = channels.first + c;
        fused_load(plan->fused, loop->is_dgrad ? OPERAND_GRADIENT : OPERAND_INPUT, &block);
        convolve_plane(plan, &band, block.channel);
        if (plan->unnormed)
            fused_store_y(plan->fused,
                          &(PixelBlock){band.pixels.first, block.channel, 1, band.pixels.count,
                                        .data = (float *)plan->unnormed});
    }
    if (expansion && loop->is_dgrad)
        expansion_backward(expansion);
}

/* Transposes between w or dw, which are [channels, area], and our vectors of channels. */
static void transpose_weight(const Depthwise *plan, TypedPointer weight, Vector *vectors,
                             bool to_tensor)
{
    const Matrix staged = {plan->staged, plan->area};
    const int64_t end = plan->fused->channels.first + plan->fused->channels.count;
    for (int64_t c = plan->fused->channels.first; weight.data && c < end; c += LANES) {
        int64_t count = smaller(LANES, end - c);
        Matrix by_tap = {(float *)(vectors + c / LANES * plan->area), LANES};
        TypedPointer part = typed_from(weight, c * plan->area);
        if (to_tensor) {
            matrix_transpose(staged, by_tap, plan->area, count);
            typed_copy(part, typed_of_floats(staged.data), count * plan->area);
        } else {
            typed_copy(typed_of_floats(staged.data), part, count * plan->area);
            matrix_transpose(by_tap, staged, count, plan->area);
        }
    }
}

void depthwise_run(FusedNorms *fused, Worker *worker)
{
    const Depthwise plan = depthwise_of(fused, &worker->scratch);
    const int64_t bands = sample_bands(fused);
    while (fused_next_piece(fused, worker)) {
        assert(plan.plane && plan.gradient);
        if (fused->has_new_channels)
            transpose_weight(&plan, fused->w, plan.weight, false);
        if (fused->backward)
            memset(plan.gradient + fused->channels.first / LANES * plan.area, 0,
                   divide_up(fused->channels.count, LANES) * plan.area * sizeof(Vector));
        for (Range units; fused_next_slice(fused, &units);) {
            int64_t first = fused->span * fused->units + units.first;
            for (int64_t i = first; i < first + units.count; i++)
                run_band(&plan, i / bands,
                         within((Range){i % bands * plan.band, plan.band}, plan.loop.out.height));
        }
        transpose_weight(&plan, fused->own_dw, plan.gradient, true);
        if (fused->expansion.x.data)
            expansion_end_slice(&fused->expansion, fused->dw_slice);
    }
}
