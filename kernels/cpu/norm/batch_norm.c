/* BatchNorm: a span (see norm.h) is a group of samples, and each channel has moments of its own. */
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/ops/composed.h"

/* `in` is x, moments, weight, bias and residual, which both calls have in that order. */
static Norm norm_of(const Call *call, const Tensor *in)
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
        .pool = (int32_t)larger(parameters->pool.size[0], 1),
        .rows = shape_rows(in[0].shape) / in[1].shape.dims[0],
        .height = in[0].shape.dims[1],
        .width = in[0].shape.dims[2],
        .channels = shape_columns(in[0].shape),
    };
}

typedef struct BatchNormPlan {
    Norm norm;
    const Tensor *moments;
    bool fixed;
    NormPass pass;
    ChannelSums sums;
} BatchNormPlan;

static void start_group(const Norm *norm, const BatchNormPlan *plan, int64_t group)
{
    const float *means = (const float *)plan->moments->data + group * 2 * norm->channels;
    norm_start_span(norm, means, means + norm->channels);
    if (plan->pass == PASS_GRADIENT && !plan->fixed)
        norm_set_dx_factors(norm, &plan->sums, group);
}

/* Each group has equally many pieces. */
static void pass_over_pieces(const void *context, Worker *worker)
{
    const BatchNormPlan *plan = context;
    const int64_t parts = worker->pieces / plan->moments->shape.dims[0];
    Norm norm = plan->norm;
    norm.state = norm_channels_new(&worker->scratch, norm.channels);
    for (int64_t group = -1; next_piece(worker);) {
        if (group != worker->piece / parts) {
            group = worker->piece / parts;
            start_group(&norm, plan, group);
        }
        const Range lines = range_part(norm_lines(&norm), parts, worker->piece % parts);
        if (plan->pass == PASS_FORWARD) {
            norm_forward(&norm, group, lines);
        } else if (plan->pass == PASS_GRADIENT) {
            norm_backward(&norm, group, lines);
        } else {
            norm.sums = channel_sums_start(&plan->sums, worker->piece, (Range){0, norm.channels});
            norm_sum(&norm, group, lines);
        }
    }
}

static void run_pass(CpuLaunch *launch, BatchNormPlan *plan, NormPass pass)
{
    const Norm *norm = &plan->norm;
    int64_t parts =
        pass == PASS_SUMS ? plan->sums.slices : pieces_for(launch, norm->rows, norm->channels);
    plan->pass = pass;
    for_each_piece(launch, plan->moments->shape.dims[0] * parts, pass_over_pieces, plan);
}

static bool is_composed(const Call *call, Tensor mask)
{
    return mask.shape.rank || !window_tiles(((const BatchNormParameters *)call->parameters)->pool);
}

void CPU_KERNEL(batch_norm)(const Call *call, CpuLaunch *launch)
{
    if (is_composed(call, call->out[2])) {
        CPU_KERNEL(composed_batch_norm)(call, launch);
        return;
    }
    BatchNormPlan plan = {.norm = norm_of(call, &call->in[0]), .moments = &call->in[1]};
    plan.norm.y = call->out[0].data;
    plan.norm.argmax = call->out[1].data;
    run_pass(launch, &plan, PASS_FORWARD);
}

void CPU_KERNEL(batch_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    if (is_composed(call, call->in[7])) {
        CPU_KERNEL(composed_batch_norm_gradient)(call, launch);
        return;
    }
    BatchNormPlan plan = {.norm = norm_of(call, &call->in[1]),
                          .moments = &call->in[2],
                          .fixed = ((const BatchNormParameters *)call->parameters)->fixed};
    Norm *norm = &plan.norm;
    norm->y = call->in[0].data;
    norm->argmax = call->in[6].data;
    norm->dx = call->out[0].data;
    norm->dz = call->out[3].data;
    plan.sums = channel_sums_new(launch, plan.moments->shape.dims[0],
                                 norm_slices(norm->rows, norm->channels), norm->channels);
    run_pass(launch, &plan, PASS_SUMS);
    norm_store_sums(launch, call->out[1].data, call->out[2].data, &plan.sums);
    /* Unless it was rounded, the stored dz saves a second reading of the residual. */
    if (norm->dz && !(norm->bf16 && norm->act.gated)) {
        norm->y = norm->dz;
        norm->residual = NULL;
        norm->act = activation_spec(ACTIVATION_NONE);
    }
    run_pass(launch, &plan, PASS_GRADIENT);
}
