/* GroupNorm: a span (see norm.h) is one sample, which stays in cache from pass to pass, and the
 * channels of a group share their moments. */
#include "kernels/cpu/norm/moments.h"
#include "kernels/cpu/norm/norm.h"

typedef struct GroupNormPlan {
    Norm norm;
    float *moments; /* [samples, 2, groups] */
    int64_t samples, groups, group_channels;
    ChannelSums sums;         /* a slice for each sample: its moments, or its gradients' sums */
    float *means, *variances; /* a thread's own: a group's, for each of its channels */
} GroupNormPlan;

static GroupNormPlan group_norm_of(const Call *call, CpuLaunch *launch)
{
    const GroupNormParameters *parameters = call->parameters;
    bool forward = call->kernel == KERNEL_GROUP_NORM;
    const Tensor *x = &call->in[forward ? 0 : 1];
    const Tensor *affine = &call->in[forward ? 1 : 3];
    int64_t channels = shape_columns(x->shape);
    return (GroupNormPlan){
        .norm = {.x = x->data,
                 .y = forward ? call->out[0].data : call->in[0].data,
                 .dx = forward ? NULL : call->out[0].data,
                 .bf16 = typed_of(x).bf16,
                 .weight = affine[0].data,
                 .bias = affine[1].data,
                 .epsilon = parameters->epsilon,
                 .act = activation_spec(parameters->activation),
                 .pool = 1,
                 .rows = shape_rows(x->shape) / x->shape.dims[0],
                 .channels = channels},
        .moments = forward ? call->out[1].data : call->in[2].data,
        .samples = x->shape.dims[0],
        .groups = parameters->groups,
        .group_channels = channels / parameters->groups,
        .sums = channel_sums_new(launch, x->shape.dims[0], 1, channels),
    };
}

static void measure_sample(float *moments, const GroupNormPlan *plan, int64_t sample)
{
    const Norm *norm = &plan->norm;
    const int64_t count = norm->rows * plan->group_channels;
    TypedPointer x =
        typed_from((TypedPointer){norm->x, norm->bf16}, sample * norm->rows * norm->channels);
    moments_add_rows(norm->sums, x, norm->rows, norm->channels);
    for (int64_t group = 0; group < plan->groups; group++) {
        int64_t first = group * plan->group_channels;
        double sum = 0;
        double squares = 0;
        for (int64_t c = first; c < first + plan->group_channels; c++) {
            sum += norm->sums[c / LANES].first.lane[c % LANES];
            squares += norm->sums[c / LANES].second.lane[c % LANES];
        }
        moments[group] = (float)(sum / (double)count);
        moments[plan->groups + group] =
            (float)(squared_deviations(sum, squares, count) / (double)count);
    }
}

static void start_sample(const GroupNormPlan *plan, const float *moments)
{
    for (int64_t group = 0; group < plan->groups; group++) {
        for (int64_t c = group * plan->group_channels; c < (group + 1) * plan->group_channels;
             c++) {
            plan->means[c] = moments[group];
            plan->variances[c] = moments[plan->groups + group];
        }
    }
    norm_start_span(&plan->norm, plan->means, plan->variances);
}

/* The part of dx that comes through a group's moments. */
static void set_dx_factors(const GroupNormPlan *plan, int64_t group)
{
    NormChannels *state = plan->norm.state;
    int64_t first = group * plan->group_channels;
    double dz = 0;
    double dz_d = 0;
    for (int64_t c = first; c < first + plan->group_channels; c++) {
        double scale = state[c / LANES].scale[c % LANES];
        dz += scale * plan->norm.sums[c / LANES].first.lane[c % LANES];
        dz_d += scale * plan->norm.sums[c / LANES].second.lane[c % LANES];
    }
    double inverse = state[first / LANES].inverse_std[first % LANES];
    double share = -1 / (double)(plan->norm.rows * plan->group_channels);
    for (int64_t c = first; c < first + plan->group_channels; c++) {
        state[c / LANES].d_factor[c % LANES] = (float)(share * dz_d * inverse);
        state[c / LANES].offset[c % LANES] = (float)(share * dz);
    }
}

static void pass_over_sample(GroupNormPlan *plan, int64_t sample)
{
    Norm *norm = &plan->norm;
    const Range lines = {0, norm_lines(norm)};
    float *moments = plan->moments + sample * 2 * plan->groups;
    norm->sums = channel_sums_start(&plan->sums, sample, (Range){0, norm->channels});
    if (!norm->dx) {
        measure_sample(moments, plan, sample);
        start_sample(plan, moments);
        norm_forward(norm, sample, lines);
        return;
    }
    start_sample(plan, moments);
    norm_sum(norm, sample, lines);
    for (int64_t group = 0; group < plan->groups; group++)
        set_dx_factors(plan, group);
    norm_backward(norm, sample, lines);
}

static void pass_over_samples(const void *context, Worker *worker)
{
    GroupNormPlan plan = *(const GroupNormPlan *)context;
    plan.norm.state = norm_channels_new(&worker->scratch, plan.norm.channels);
    plan.means = SCRATCH_NEW(&worker->scratch, float, plan.norm.channels);
    plan.variances = SCRATCH_NEW(&worker->scratch, float, plan.norm.channels);
    while (next_piece(worker)) {
        const Range samples = worker_range(worker, plan.samples);
        for (int64_t n = 0; n < samples.count; n++)
            pass_over_sample(&plan, samples.first + n);
    }
}

static int64_t group_norm_pieces(const CpuLaunch *launch, const GroupNormPlan *plan)
{
    return pieces_for(launch, plan->samples, plan->norm.rows * plan->norm.channels);
}

void CPU_KERNEL(group_norm)(const Call *call, CpuLaunch *launch)
{
    const GroupNormPlan plan = group_norm_of(call, launch);
    for_each_piece(launch, group_norm_pieces(launch, &plan), pass_over_samples, &plan);
}

void CPU_KERNEL(group_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    const GroupNormPlan plan = group_norm_of(call, launch);
    for_each_piece(launch, group_norm_pieces(launch, &plan), pass_over_samples, &plan);
    norm_store_sums(launch, call->out[1].data, call->out[2].data, &plan.sums);
}
