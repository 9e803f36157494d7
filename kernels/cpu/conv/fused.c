/* norm_conv and its gradient: the set-up and the BatchNorm statistics around the pointwise and the
 * depthwise method. */
#include "kernels/cpu/conv/fused.h"

#include "kernels/cpu/conv/methods.h"
#include "kernels/norm_conv.h"

#include <assert.h>

enum {
    /* A result of this size would leave the last-level cache before it was read again. */
    STREAM_BYTES = 16 << 20,
    MIN_SLICE_PIXELS = 192,
    MIN_DW_SLICE_PIXELS = 768, /* each slice also stores its dw, and that is added up */
};

static const Tensor *input_of(const FusedNorms *fused, int input)
{
    return &fused->call->in[fused->backward + input];
}

/* Of y. */
static const Tensor *moments_of(const FusedNorms *fused)
{
    return fused->backward ? input_of(fused, NORM_CONV_MOMENTS) : &fused->call->out[1];
}

static void take_norms(FusedNorms *fused)
{
    const Call *call = fused->call;
    fused->x_moments = *input_of(fused, NORM_CONV_X_MOMENTS);
    fused->spans =
        larger(1, larger(fused->x_moments.shape.dims[0], moments_of(fused)->shape.dims[0]));
    const NormConvParameters *parameters = call->parameters;
    const BatchNormParameters *norm = &parameters->norm;
    if (input_of(fused, NORM_CONV_WEIGHT)->data)
        fused->norm = (Norm){
            .weight = input_of(fused, NORM_CONV_WEIGHT)->data,
            .bias = input_of(fused, NORM_CONV_BIAS)->data,
            .epsilon = norm->epsilon,
            .act = activation_spec(norm->activation),
            .rows = shape_rows(input_of(fused, NORM_CONV_X)->shape) / fused->spans,
            .channels = fused->in.channels,
        };
    if (!fused->backward && call->in[NORM_CONV_Y_WEIGHT].data)
        fused->y_norm = (Norm){
            .weight = call->in[NORM_CONV_Y_WEIGHT].data,
            .bias = call->in[NORM_CONV_Y_BIAS].data,
            .epsilon = parameters->y_norm.epsilon,
            .act = activation_spec(parameters->y_norm.activation),
            .channels = fused->out.channels,
        };
}

static void take_expansion(FusedNorms *fused, CpuLaunch *launch)
{
    const Tensor *weight = input_of(fused, NORM_CONV_EXPANSION);
    fused->expansion = (Expansion){.x = fused->x,
                                   .dx = fused->dx,
                                   .addend = fused->addend,
                                   .narrow = fused->in.channels,
                                   .wide = fused->out.channels,
                                   .spans = fused->spans,
                                   .rows = fused->norm.rows};
    expansion_measure(launch, &fused->expansion, typed_of(weight),
                      fused->backward ? NULL
                                      : fused->call->out[NORM_CONV_EXPANDED_STATISTICS].data);
    fused->x_moments = fused->expansion.moments;
    fused->in.channels = fused->norm.channels = fused->out.channels;
    fused->x = fused->dx = fused->addend = (TypedPointer){0};
    fused->streams = fused->streams && !fused->backward;
}

static FusedNorms fused_of(const Call *call, CpuLaunch *launch)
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
        .addend = typed_of(&in[NORM_CONV_ADDEND]),
    };
    if (backward) {
        fused.dy = typed_of(&call->in[0]);
        fused.dx = typed_of(&out[NORM_CONV_DX]);
        fused.needs_da = fused.dx.data || out[NORM_CONV_DX_MOMENTS].data ||
                         out[NORM_CONV_DWEIGHT].data || out[NORM_CONV_DBIAS].data;
    }
    /* A non-temporal store must fill a whole cache line. */
    fused.streams = LANES == LINE_FLOATS && out[0].data && !fused.w.bf16 && !fused.addend.data &&
                    shape_columns(out[0].shape) % LANES == 0 &&
                    shape_bytes(out[0].shape) >= STREAM_BYTES;
    take_norms(&fused);
    if (in[NORM_CONV_EXPANSION].data)
        take_expansion(&fused, launch);
    return fused;
}

static Prefetch prefetch_pixels(TypedPointer pointer, const Image *image, Range pixels,
                                Range channels)
{
    int64_t end = smaller(pixels.first + pixels.count, image_floats(image) / image->channels);
    if (!pointer.data || end <= pixels.first)
        return (Prefetch){0};
    pointer = typed_from(pointer, pixels.first * image->channels + channels.first);
    return prefetch_of(pointer, image->channels, end - pixels.first, channels.count, 0);
}

void fused_plan_prefetch(FusedNorms *fused, Range in, Range out, int64_t work)
{
    const TypedPointer none = {0};
    bool mixes = conv_is_pointwise(fused->call->parameters);
    Range of_in = mixes && !fused->backward ? (Range){0, fused->in.channels} : fused->channels;
    Range of_out = mixes && fused->backward ? (Range){0, fused->out.channels} : fused->channels;
    bool has_y = fused->backward || (!fused->streams && fused->y.data != fused->addend.data);
    bool has_dx = !fused->streams && fused->dx.data != fused->addend.data;
    Prefetch *prefetches = fused->prefetches;
    prefetches[0] = prefetch_pixels(fused->dy, &fused->out, out, of_out);
    prefetches[1] = prefetch_pixels(fused->x, &fused->in, in, of_in);
    prefetches[2] = prefetch_pixels(has_y ? fused->y : none, &fused->out, out, of_out);
    prefetches[3] = fused->backward ? prefetch_pixels(fused->addend, &fused->in, in, of_in)
                                    : prefetch_pixels(fused->addend, &fused->out, out, of_out);
    prefetches[4] = prefetch_pixels(has_dx ? fused->dx : none, &fused->in, in, of_in);
    prefetch_chain(prefetches, COUNT_OF(fused->prefetches), work / WORK_PER_PREFETCH);
}

static const float *group_of(const Tensor *moments, int64_t span)
{
    int64_t group = moments->shape.dims[0] > 1 ? span : 0;
    return (const float *)moments->data + group * 2 * shape_columns(moments->shape);
}

static void start_span(FusedNorms *fused, int64_t span)
{
    fused->span = span;
    if (fused->norm.state) {
        const float *means = group_of(&fused->x_moments, span);
        norm_start_span(&fused->norm, means, means + fused->in.channels);
    }
    if (fused->y_norm.state) {
        const float *means = input_of(fused, NORM_CONV_Y_MOMENTS)->data;
        norm_start_span(&fused->y_norm, means, means + fused->out.channels);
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

static bool has_norm_sums(const FusedNorms *fused)
{
    return fused->needs_da && fused->norm.weight;
}

bool fused_next_piece(FusedNorms *fused, Worker *worker)
{
    if (!next_piece(worker))
        return false;
    const GridPiece piece = grid_piece(&fused->grid, worker->piece);
    fused->has_new_channels = worker->is_first || piece.columns.first != fused->channels.first;
    fused->channels = piece.columns;
    fused->dw_slice = piece.slice;
    fused->own_dw = partial_sums_of(&fused->dw, piece.slice);
    fused->slices = range_part(fused->spans * fused->sums.slices, fused->dw.slices, piece.slice);
    return true;
}

bool fused_next_slice(FusedNorms *fused, Range *units)
{
    if (fused->norm.sums)
        norm_end_sums(&fused->norm, fused->channels);
    fused->norm.sums = NULL;
    if (fused->slices.count == 0)
        return false;
    int64_t slice = fused->slices.first++;
    fused->slices.count--;
    if (slice / fused->sums.slices != fused->span)
        start_span(fused, slice / fused->sums.slices);
    if (has_norm_sums(fused))
        fused->norm.sums = channel_sums_start(&fused->sums, slice, fused->channels);
    if (!fused->backward && moments_of(fused)->data)
        fused->moments = channel_sums_start(&fused->sums, slice, fused->channels);
    *units = range_part(fused->units, fused->sums.slices, slice % fused->sums.slices);
    return true;
}

static FusedNorms own_copy(const FusedNorms *shared, Scratch *scratch)
{
    FusedNorms fused = *shared;
    fused.span = -1;
    if (fused.norm.weight)
        fused.norm.state = norm_channels_new(scratch, fused.in.channels);
    if (fused.y_norm.weight)
        fused.y_norm.state = norm_channels_new(scratch, fused.out.channels);
    if (fused.backward && input_of(&fused, NORM_CONV_DMOMENTS)->data)
        fused.dmoments = norm_channels_new(scratch, fused.out.channels);
    return fused;
}

static void convolve_pieces(const void *context, Worker *worker)
{
    FusedNorms fused = own_copy(context, &worker->scratch);
    if (conv_is_pointwise(fused.call->parameters))
        pointwise_run(&fused, worker);
    else
        depthwise_run(&fused, worker);
    if (fused.streams)
        vector_stream_fence();
}

static void convolve(CpuLaunch *launch, FusedNorms *fused)
{
    const Call *call = fused->call;
    const FusedCut cut =
        conv_is_pointwise(call->parameters) ? pointwise_cut(fused) : depthwise_cut(fused);
    const Tensor dw = fused->backward ? call->out[NORM_CONV_DW] : (Tensor){0};
    const Image *result = fused->backward ? &fused->in : &fused->out;
    int64_t pixels = image_floats(result) / result->channels;
    int64_t slices = smaller(
        slices_for(cut.units, 1),
        slices_for(pixels / fused->spans, dw.data ? MIN_DW_SLICE_PIXELS : MIN_SLICE_PIXELS));
    fused->units = cut.units;
    fused->dw = partial_sums_new(launch, &dw, smaller(MAX_SLICES, fused->spans * slices), false);
    if (fused->backward && fused->expansion.x.data) {
        fused->expansion.gradient =
            partial_sums_new(launch, &call->out[NORM_CONV_DEXPANSION], fused->dw.slices, false);
        assert(fused->expansion.gradient.slices == fused->dw.slices); /* by MAX_EXPANSION_WEIGHTS */
    }
    fused->sums = channel_sums_new(launch, fused->spans, divide_up(fused->dw.slices, fused->spans),
                                   result->channels);
    fused->grid =
        grid_of(launch, (GridAxis){pixels, pixels, 0}, cut.channels, cut.depth, fused->dw.slices);
    for_each_piece(launch, fused->grid.pieces, convolve_pieces, fused);
    partial_sums_combine(launch, &fused->dw);
}

void CPU_KERNEL(norm_conv)(const Call *call, CpuLaunch *launch)
{
    FusedNorms fused = fused_of(call, launch);
    convolve(launch, &fused);
    if (moments_of(&fused)->data)
        moments_store(launch, moments_of(&fused), &fused.sums,
                      shape_rows(call->out[0].shape) / fused.spans);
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

/* What comes through the moments of x goes to their own gradient if that is asked for, and else to
 * dx. Each span has equally many pieces. */
static void pass_through_moments(const void *context, Worker *worker)
{
    FusedNorms fused = own_copy(context, &worker->scratch);
    const Norm *norm = &fused.norm;
    const int64_t parts = worker->pieces / fused.spans;
    float *gradients = fused.call->out[NORM_CONV_DX_MOMENTS].data;
    while (next_piece(worker)) {
        start_span(&fused, worker->piece / parts);
        norm_set_dx_factors(norm, &fused.sums, fused.span);
        Range pixels = range_part(norm->rows, parts, worker->piece % parts);
        pixels.first += fused.span * norm->rows;
        if (gradients)
            store_moments_gradient(gradients + fused.span * 2 * norm->channels, norm);
        else
            fused_add_moments_gradient(&fused, pixels);
    }
}

void CPU_KERNEL(norm_conv_gradient)(const Call *call, CpuLaunch *launch)
{
    const Tensor *out = call->out;
    FusedNorms fused = fused_of(call, launch);
    convolve(launch, &fused);
    if (!has_norm_sums(&fused))
        return;
    norm_store_sums(launch, out[NORM_CONV_DWEIGHT].data, out[NORM_CONV_DBIAS].data, &fused.sums);
    if (fused.expansion.x.data)
        expansion_end_gradients(launch, &fused.expansion, &fused.norm, &fused.sums);
    if (fused.expansion.x.data || ((const NormConvParameters *)call->parameters)->norm.fixed)
        return;
    /* One piece for each thread, which starts at its end: that is what it still has in cache. */
    int64_t parts =
        smaller(launch->threads, pieces_for(launch, fused.norm.rows, fused.in.channels));
    if (out[NORM_CONV_DX_MOMENTS].data)
        for_each_piece(launch, fused.spans, pass_through_moments, &fused);
    else if (fused.dx.data)
        for_each_piece(launch, fused.spans * parts, pass_through_moments, &fused);
}

/* A plain convolution, or one of its gradients, is such a call without norms. */
void CPU_KERNEL(depthwise)(const Call *plain, CpuLaunch *launch)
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
    FusedNorms fused = fused_of(&call, launch);
    convolve(launch, &fused);
}
