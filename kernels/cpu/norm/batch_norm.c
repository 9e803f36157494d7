/* BatchNorm: a span (see norm.h) is a group of samples, and each channel has moments of its own. */
#include "kernels/cpu/norm/norm.h"

/* `in` is x, moments, weight, bias and residual, which both calls have in that order. */
static Norm norm_of(const Call *call, const Tensor *in, void *scratch)
{
    const BatchNormParameters *parameters = call->parameters;
    return (Norm){
        .x = in[0].data,
        .bf16 = typed_of(&in[0]).bf16,
        .weight = in[2].data,
        .bias = in[3].data,
        .residual = in[4].data,
        .epsilon = parameters->epsilon,
        .act = activation_spec(parameters->activation),
        .pool = parameters->pool,
        .rows = shape_rows(in[0].shape) / in[1].shape.dims[0],
        .height = in[0].shape.dims[1],
        .width = in[0].shape.dims[2],
        .channels = shape_columns(in[0].shape),
        .state = scratch,
    };
}

static int64_t norm_scratch_bytes(const Call *call)
{
    return divide_up(shape_columns(call->in[0].shape), LANES) * (int64_t)sizeof(NormChannels);
}

static void start_group(const Norm *norm, const Tensor *moments, int64_t group)
{
    const float *means = (const float *)moments->data + group * 2 * norm->channels;
    norm_start_span(norm, means, means + norm->channels);
}

static void run_batch_norm(const Call *call, void *scratch)
{
    Norm norm = norm_of(call, &call->in[0], scratch);
    norm.y = call->out[0].data;
    norm.argmax = call->out[1].data;
    for (int64_t group = 0; group < call->in[1].shape.dims[0]; group++) {
        start_group(&norm, &call->in[1], group);
        norm_forward(&norm, group);
    }
}

static void run_batch_norm_gradient(const Call *call, void *scratch)
{
    bool fixed = ((const BatchNormParameters *)call->parameters)->fixed;
    Norm norm = norm_of(call, &call->in[1], memset(scratch, 0, norm_scratch_bytes(call)));
    norm.y = call->in[0].data;
    norm.argmax = call->in[6].data;
    norm.dx = call->out[0].data;
    norm.dz = call->out[3].data;
    for (int64_t group = 0; group < call->in[2].shape.dims[0]; group++) {
        start_group(&norm, &call->in[2], group);
        norm_sum(&norm, group);
        if (!fixed)
            norm_set_dx_factors(&norm);
        norm_backward(&norm, group);
    }
    norm_store_sums(call->out[1].data, call->out[2].data, &norm);
}

CPU_KERNEL(batch_norm) = {.run = run_batch_norm, .scratch_bytes = norm_scratch_bytes};
CPU_KERNEL(batch_norm_gradient) = {.run = run_batch_norm_gradient,
                                   .scratch_bytes = norm_scratch_bytes};
