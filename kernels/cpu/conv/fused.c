/* norm_conv and its gradient: the set-up and the BatchNorm statistics around the pointwise and the
 * depthwise method. */
#include "kernels/cpu/conv/fused.h"

#include "kernels/cpu/gemm/methods.h"
#include "kernels/norm_conv.h"

/* A result of this size would leave the last-level cache before it was read again. */
enum { STREAM_BYTES = 8 << 20 };

static const Tensor *input_of(const FusedNorms *fused, int input)
{
    return &fused->call->in[fused->backward + input];
}

static NormChannels *channels_new(Scratch *scratch, int64_t channels)
{
    int64_t count = divide_up(channels, LANES);
    NormChannels *state = SCRATCH_NEW(scratch, NormChannels, count);
    return state ? memset(state, 0, count * sizeof *state) : NULL;
}

static void take_norms(FusedNorms *fused, Scratch *scratch)
{
    const Call *call = fused->call;
    const Tensor *x_moments = input_of(fused, NORM_CONV_X_MOMENTS);
    const Tensor *moments = fused->backward ? input_of(fused, NORM_CONV_MOMENTS) : &call->out[1];
    fused->spans = larger(1, larger(x_moments->shape.dims[0], moments->shape.dims[0]));
    const BatchNormParameters *norm = &((const NormConvParameters *)call->parameters)->norm;
    if (x_moments->data)
        fused->norm = (Norm){
            .weight = input_of(fused, NORM_CONV_WEIGHT)->data,
            .bias = input_of(fused, NORM_CONV_BIAS)->data,
            .epsilon = norm->epsilon,
            .act = activation_spec(norm->activation),
            .rows = shape_rows(input_of(fused, NORM_CONV_X)->shape) / fused->spans,
            .channels = fused->in.channels,
            .state = channels_new(scratch, fused->in.channels),
        };
    if (moments->data && fused->backward)
        fused->dmoments = channels_new(scratch, fused->out.channels);
    else if (moments->data)
        fused->after = moments_new(scratch, moments);
}

static FusedNorms fused_of(const Call *call, Scratch *scratch)
{
    bool backward = call->kernel == KERNEL_NORM_CONV_GRADIENT;
    const Tensor *in = call->in + backward;
    const Tensor *out = call->out;
    FusedNorms fused = {
        .call = call,
        .backward = backward,
        .window = ((const NormConvParameters *)call->parameters)->conv.window,
        .in = image_of(&in[NORM_CONV_X]),
        .out = image_of(backward ? &call->in[0] : &out[0]),
        .x = typed_of(&in[NORM_CONV_X]),
        .w = typed_of(&in[NORM_CONV_W]),
        .y = typed_of(backward ? &in[NORM_CONV_Y] : &out[0]),
    };
    if (backward) {
        fused.dy = typed_of(&call->in[0]);
        fused.dx = typed_of(&out[NORM_CONV_DX]);
        fused.dw = typed_of(&out[NORM_CONV_DW]);
        fused.addend = typed_of(&in[NORM_CONV_ADDEND]);
        fused.needs_da = fused.dx.data || out[NORM_CONV_DX_MOMENTS].data ||
                         out[NORM_CONV_DWEIGHT].data || out[NORM_CONV_DBIAS].data;
    }
    /* A non-temporal store must fill a whole cache line. */
    fused.streams = LANES == LINE_FLOATS && out[0].data && !fused.w.bf16 && !fused.addend.data &&
                    shape_columns(out[0].shape) % LANES == 0 &&
                    shape_bytes(out[0].shape) >= STREAM_BYTES;
    take_norms(&fused, scratch);
    return fused;
}

static Prefetch prefetch_pixels(TypedPointer pointer, const Image *image, Range pixels)
{
    int64_t end = smaller(pixels.first + pixels.count, image_floats(image) / image->channels);
    if (!pointer.data || end <= pixels.first)
        return (Prefetch){0};
    Prefetch prefetch = prefetch_of(typed_from(pointer, pixels.first * image->channels),
                                    image->channels, end - pixels.first, image->channels, 0);
    prefetch.to_l1 = true;
    return prefetch;
}

void fused_plan_prefetch(FusedNorms *fused, Range in, Range out, int64_t work)
{
    const TypedPointer none = {0};
    Prefetch *prefetches = fused->prefetches;
    prefetches[0] = prefetch_pixels(fused->dy, &fused->out, out);
    prefetches[1] = prefetch_pixels(fused->x, &fused->in, in);
    prefetches[2] =
        prefetch_pixels(fused->streams && !fused->backward ? none : fused->y, &fused->out, out);
    prefetches[3] = prefetch_pixels(fused->addend, &fused->in, in);
    bool has_dx = !fused->streams && fused->dx.data != fused->addend.data;
    prefetches[4] = prefetch_pixels(has_dx ? fused->dx : none, &fused->in, in);
    prefetch_chain(prefetches, COUNT_OF(fused->prefetches), work / WORK_PER_PREFETCH);
}

static const float *group_of(const Tensor *moments, int64_t span)
{
    int64_t group = moments->shape.dims[0] > 1 ? span : 0;
    return (const float *)moments->data + group * 2 * shape_columns(moments->shape);
}

void fused_start_span(const FusedNorms *fused, int64_t span)
{
    if (fused->norm.state) {
        const float *means = group_of(input_of(fused, NORM_CONV_X_MOMENTS), span);
        norm_start_span(&fused->norm, means, means + fused->in.channels);
    }
    if (!fused->dmoments)
        return;
    const float *means = group_of(input_of(fused, NORM_CONV_MOMENTS), span);
    const float *gradients = group_of(input_of(fused, NORM_CONV_DMOMENTS), span);
    int64_t channels = fused->out.channels;
    int64_t count = shape_rows(fused->call->in[0].shape) / fused->spans;
    for (int64_t c = 0; c < channels; c += LANES) {
        NormChannels *dmoments = &fused->dmoments[c / LANES];
        dmoments->mean = vector_load(means + c, channels - c);
        dmoments->offset = vector_load(gradients + c, channels - c) / (float)count;
        dmoments->d_factor = vector_load(gradients + channels + c, channels - c) / (float)count * 2;
    }
}

static void store_moments_gradient(float *means, const Norm *norm)
{
    for (int64_t c = 0; c < norm->channels; c += LANES) {
        const NormChannels *state = &norm->state[c / LANES];
        vector_store(means + c, state->offset * (float)norm->rows, norm->channels - c);
        vector_store(means + norm->channels + c, state->d_factor / 2 * (float)norm->rows,
                     norm->channels - c);
    }
}

void fused_end_span(const FusedNorms *fused, int64_t span)
{
    if (fused->streams)
        vector_stream_fence();
    if (fused->after.running)
        moments_end_group(&fused->after, span);
    const Norm *norm = &fused->norm;
    if (!fused->needs_da || !norm->state)
        return;
    const Call *call = fused->call;
    norm_end_sums(norm);
    if (span == fused->spans - 1)
        norm_store_sums(call->out[NORM_CONV_DWEIGHT].data, call->out[NORM_CONV_DBIAS].data, norm);
    if (((const NormConvParameters *)call->parameters)->norm.fixed)
        return;
    norm_set_dx_factors(norm);
    float *gradients = call->out[NORM_CONV_DX_MOMENTS].data;
    if (gradients)
        store_moments_gradient(gradients + span * 2 * norm->channels, norm);
    else if (fused->dx.data)
        fused_add_moments_gradient(fused, span);
}

static int64_t run_in(const Call *call, void *memory)
{
    Scratch scratch = {.base = memory};
    FusedNorms fused = fused_of(call, &scratch);
    bool is_pointwise = conv_is_pointwise(call->parameters);
    if (is_pointwise)
        pointwise_run(&fused, &scratch);
    else
        depthwise_run(&fused, &scratch);
    return scratch.bytes;
}

static int64_t fused_scratch_bytes(const Call *call)
{
    return run_in(call, NULL);
}

static void run_fused(const Call *call, void *scratch)
{
    run_in(call, scratch);
}

CPU_KERNEL(norm_conv) = {.run = run_fused, .scratch_bytes = fused_scratch_bytes};
CPU_KERNEL(norm_conv_gradient) = {.run = run_fused, .scratch_bytes = fused_scratch_bytes};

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
    } else if (plain->kernel == KERNEL_CONV_WEIGHT_GRADIENT) {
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
