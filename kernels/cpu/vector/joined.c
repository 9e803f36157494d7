/* norm_conv and its gradient: what happens before and after a method's pieces. */
#include "kernels/cpu/vector/joined.h"

#include "kernels/cpu/vector/methods.h"
#include "kernels/norm_conv.h"

/* A result of this size would be out of the last cache before it was read again. */
enum { STREAM_BYTES = 8 << 20 };

static const Tensor *input_of(const Joined *joined, int input)
{
    return &joined->call->in[joined->backward + input];
}

static Channels *channels_new(Scratch *scratch, int64_t channels)
{
    int64_t count = divide_up(channels, LANES);
    Channels *state = SCRATCH_NEW(scratch, Channels, count);
    return state ? memset(state, 0, count * sizeof *state) : NULL;
}

static void take_norms(Joined *joined, Scratch *scratch)
{
    const Call *call = joined->call;
    const Tensor *x_moments = input_of(joined, NORM_CONV_X_MOMENTS);
    const Tensor *moments = joined->backward ? input_of(joined, NORM_CONV_MOMENTS) : &call->out[1];
    joined->spans = larger(1, larger(x_moments->shape.dims[0], moments->shape.dims[0]));
    const BatchNormParameters *norm = &((const NormConvParameters *)call->parameters)->norm;
    if (x_moments->data)
        joined->norm = (Norm){
            .gain = input_of(joined, NORM_CONV_GAIN)->data,
            .bias = input_of(joined, NORM_CONV_BIAS)->data,
            .epsilon = norm->epsilon,
            .curve = curve_of(norm->activation),
            .rows = shape_rows(input_of(joined, NORM_CONV_X)->shape) / joined->spans,
            .channels = joined->in.channels,
            .state = channels_new(scratch, joined->in.channels),
        };
    if (moments->data && joined->backward)
        joined->pull = channels_new(scratch, joined->out.channels);
    else if (moments->data)
        joined->after = moments_new(scratch, moments);
}

static Joined joined_of(const Call *call, Scratch *scratch)
{
    bool backward = call->kernel == KERNEL_NORM_CONV_GRADIENT;
    const Tensor *in = call->in + backward;
    const Tensor *out = call->out;
    Joined joined = {
        .call = call,
        .backward = backward,
        .window = ((const NormConvParameters *)call->parameters)->conv.window,
        .in = image_of(&in[NORM_CONV_X]),
        .out = image_of(backward ? &call->in[0] : &out[0]),
        .x = flow_of(&in[NORM_CONV_X]),
        .w = flow_of(&in[NORM_CONV_W]),
        .y = flow_of(backward ? &in[NORM_CONV_Y] : &out[0]),
    };
    if (backward) {
        joined.dy = flow_of(&call->in[0]);
        joined.dx = flow_of(&out[NORM_CONV_DX]);
        joined.dw = flow_of(&out[NORM_CONV_DW]);
        joined.addend = flow_of(&in[NORM_CONV_ADDEND]);
        joined.needs_da = joined.dx.data || out[NORM_CONV_DX_MOMENTS].data ||
                          out[NORM_CONV_DGAIN].data || out[NORM_CONV_DBIAS].data;
    }
    /* Only a store of a whole line can pass the caches by. */
    joined.streams = LANES == LINE_FLOATS && out[0].data && !joined.w.bf16 && !joined.addend.data &&
                     shape_columns(out[0].shape) % LANES == 0 &&
                     shape_bytes(out[0].shape) >= STREAM_BYTES;
    take_norms(&joined, scratch);
    return joined;
}

static Fetch fetch_pixels(Flow flow, const Image *image, Range pixels)
{
    int64_t end = smaller(pixels.first + pixels.count, image_floats(image) / image->channels);
    if (!flow.data || end <= pixels.first)
        return (Fetch){0};
    Fetch fetch = fetch_of(flow_from(flow, pixels.first * image->channels), image->channels,
                           end - pixels.first, image->channels, 0);
    fetch.firm = true;
    return fetch;
}

void joined_expect(Joined *joined, Range in, Range out, int64_t work)
{
    const Flow none = {0};
    Fetch *fetches = joined->fetches;
    fetches[0] = fetch_pixels(joined->dy, &joined->out, out);
    fetches[1] = fetch_pixels(joined->x, &joined->in, in);
    fetches[2] =
        fetch_pixels(joined->streams && !joined->backward ? none : joined->y, &joined->out, out);
    fetches[3] = fetch_pixels(joined->addend, &joined->in, in);
    bool has_dx = !joined->streams && joined->dx.data != joined->addend.data;
    fetches[4] = fetch_pixels(has_dx ? joined->dx : none, &joined->in, in);
    fetch_chain(fetches, COUNT_OF(joined->fetches), work / WORK_PER_FETCH);
}

static const float *group_of(const Tensor *moments, int64_t span)
{
    int64_t group = moments->shape.dims[0] > 1 ? span : 0;
    return (const float *)moments->data + group * 2 * shape_columns(moments->shape);
}

void joined_start_span(const Joined *joined, int64_t span)
{
    if (joined->norm.state) {
        const float *means = group_of(input_of(joined, NORM_CONV_X_MOMENTS), span);
        norm_start_span(&joined->norm, means, means + joined->in.channels);
    }
    if (!joined->pull)
        return;
    const float *means = group_of(input_of(joined, NORM_CONV_MOMENTS), span);
    const float *gradients = group_of(input_of(joined, NORM_CONV_DMOMENTS), span);
    int64_t channels = joined->out.channels;
    int64_t count = shape_rows(joined->call->in[0].shape) / joined->spans;
    for (int64_t c = 0; c < channels; c += LANES) {
        Channels *pull = &joined->pull[c / LANES];
        pull->mean = vector_load(means + c, channels - c);
        pull->offset = vector_load(gradients + c, channels - c) / (float)count;
        pull->slope = vector_load(gradients + channels + c, channels - c) / (float)count * 2;
    }
}

static void store_moments_gradient(float *means, const Norm *norm)
{
    for (int64_t c = 0; c < norm->channels; c += LANES) {
        const Channels *state = &norm->state[c / LANES];
        vector_store(means + c, state->offset * (float)norm->rows, norm->channels - c);
        vector_store(means + norm->channels + c, state->slope / 2 * (float)norm->rows,
                     norm->channels - c);
    }
}

void joined_end_span(const Joined *joined, int64_t span)
{
    if (joined->streams)
        vector_end_streams();
    if (joined->after.spreads)
        moments_end_group(&joined->after, span);
    const Norm *norm = &joined->norm;
    if (!joined->needs_da || !norm->state)
        return;
    const Call *call = joined->call;
    norm_end_sums(norm);
    if (span == joined->spans - 1)
        norm_store_sums(call->out[NORM_CONV_DGAIN].data, call->out[NORM_CONV_DBIAS].data, norm);
    if (((const NormConvParameters *)call->parameters)->norm.fixed)
        return;
    norm_follow_moments(norm);
    float *gradients = call->out[NORM_CONV_DX_MOMENTS].data;
    if (gradients)
        store_moments_gradient(gradients + span * 2 * norm->channels, norm);
    else if (joined->dx.data)
        joined_follow_moments(joined, span);
}

static int64_t run_in(const Call *call, void *memory)
{
    Scratch scratch = {.base = memory};
    Joined joined = joined_of(call, &scratch);
    bool is_pointwise = conv_is_pointwise(call->parameters);
    (is_pointwise ? pointwise_run : depthwise_run)(&joined, &scratch);
    return scratch.bytes;
}

static int64_t joined_scratch_bytes(const Call *call)
{
    return run_in(call, NULL);
}

static void run_joined(const Call *call, void *scratch)
{
    run_in(call, scratch);
}

CPU_KERNEL(norm_conv) = {.run = run_joined, .scratch_bytes = joined_scratch_bytes};
CPU_KERNEL(norm_conv_gradient) = {.run = run_joined, .scratch_bytes = joined_scratch_bytes};

/* A plain convolution, or one of its gradients, is such a call without norms. */
static int64_t run_plain_in(const Call *plain, void *memory)
{
    NormConvParameters parameters = {.conv = *(const ConvParameters *)plain->parameters};
    Call call = *plain;
    call.parameters = &parameters;
    call.kernel = plain->kernel == KERNEL_CONV ? KERNEL_NORM_CONV : KERNEL_NORM_CONV_GRADIENT;
    if (plain->kernel == KERNEL_CONV_INPUT_GRADIENT) {
        call.in[1 + NORM_CONV_X] = (Tensor){.shape = plain->out[0].shape};
        call.in[1 + NORM_CONV_W] = plain->in[1];
    } else if (plain->kernel == KERNEL_CONV_FILTER_GRADIENT) {
        call.out[NORM_CONV_DX] = (Tensor){0};
        call.out[NORM_CONV_DW] = plain->out[0];
    }
    return run_in(&call, memory);
}

static int64_t plain_scratch_bytes(const Call *call)
{
    return run_plain_in(call, NULL);
}

static void run_plain(const Call *call, void *scratch)
{
    run_plain_in(call, scratch);
}

CPU_KERNEL(depthwise) = {.run = run_plain, .scratch_bytes = plain_scratch_bytes};
