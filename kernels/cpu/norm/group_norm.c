/* GroupNorm: a span (see norm.h) is one sample, which stays in cache from pass to pass, and the
 * channels of a group share their moments. */
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/running_moments.h"

#include <assert.h>

typedef struct GroupNormPlan {
    Norm norm;
    int64_t samples, groups, group_channels;
    RunningMoments *running;
    float *means, *variances; /* a group's, for each of its channels */
    int64_t scratch_bytes;
} GroupNormPlan;

static GroupNormPlan group_norm_of(const Call *call, void *memory)
{
    const GroupNormParameters *parameters = call->parameters;
    bool forward = call->kernel == KERNEL_GROUP_NORM;
    const Tensor *x = &call->in[forward ? 0 : 1];
    const Tensor *affine = &call->in[forward ? 1 : 3];
    int64_t channels = shape_columns(x->shape);
    GroupNormPlan plan = {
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
        .samples = x->shape.dims[0],
        .groups = parameters->groups,
        .group_channels = channels / parameters->groups,
    };
    Scratch scratch = {.base = memory};
    plan.norm.state = SCRATCH_NEW(&scratch, NormChannels, divide_up(channels, LANES));
    plan.running = SCRATCH_NEW(&scratch, RunningMoments, divide_up(channels, LANES));
    plan.means = SCRATCH_NEW(&scratch, float, channels);
    plan.variances = SCRATCH_NEW(&scratch, float, channels);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t group_norm_scratch_bytes(const Call *call)
{
    return group_norm_of(call, NULL).scratch_bytes;
}

/* A group's variance is its channels' mean variance plus the variance of their means. */
static void measure_sample(float *moments, const GroupNormPlan *plan, int64_t sample)
{
    const Norm *norm = &plan->norm;
    TypedPointer x =
        typed_from((TypedPointer){norm->x, norm->bf16}, sample * norm->rows * norm->channels);
    measure_channels(plan->running, x, norm->rows, norm->channels);
    for (int64_t group = 0; group < plan->groups; group++) {
        int64_t first = group * plan->group_channels;
        double mean = 0;
        for (int64_t c = first; c < first + plan->group_channels; c++)
            mean += plan->running[c / LANES].mean.lane[c % LANES];
        mean /= (double)plan->group_channels;
        double squares = 0;
        for (int64_t c = first; c < first + plan->group_channels; c++) {
            const RunningMoments *state = &plan->running[c / LANES];
            double difference = state->mean.lane[c % LANES] - mean;
            squares +=
                state->squares.lane[c % LANES] + (double)norm->rows * difference * difference;
        }
        moments[group] = (float)mean;
        moments[plan->groups + group] =
            (float)(squares / (double)(norm->rows * plan->group_channels));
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
        dz += scale * state[c / LANES].dz.lane[c % LANES];
        dz_d += scale * state[c / LANES].dz_d.lane[c % LANES];
    }
    double inverse = state[first / LANES].inverse_std[first % LANES];
    double share = -1 / (double)(plan->norm.rows * plan->group_channels);
    for (int64_t c = first; c < first + plan->group_channels; c++) {
        state[c / LANES].d_factor[c % LANES] = (float)(share * dz_d * inverse * inverse);
        state[c / LANES].offset[c % LANES] = (float)(share * dz);
    }
}

static void run_group_norm(const Call *call, void *scratch)
{
    assert(scratch);
    const GroupNormPlan plan = group_norm_of(call, scratch);
    for (int64_t n = 0; n < plan.samples; n++) {
        float *moments = (float *)call->out[1].data + n * 2 * plan.groups;
        measure_sample(moments, &plan, n);
        start_sample(&plan, moments);
        norm_forward(&plan.norm, n);
    }
}

static void run_group_norm_gradient(const Call *call, void *scratch)
{
    const GroupNormPlan plan =
        group_norm_of(call, memset(scratch, 0, group_norm_scratch_bytes(call)));
    for (int64_t n = 0; n < plan.samples; n++) {
        start_sample(&plan, (const float *)call->in[2].data + n * 2 * plan.groups);
        norm_sum(&plan.norm, n);
        for (int64_t group = 0; group < plan.groups; group++)
            set_dx_factors(&plan, group);
        norm_backward(&plan.norm, n);
    }
    norm_store_sums(call->out[1].data, call->out[2].data, &plan.norm);
}

CPU_KERNEL(group_norm) = {.run = run_group_norm, .scratch_bytes = group_norm_scratch_bytes};
CPU_KERNEL(group_norm_gradient) = {.run = run_group_norm_gradient,
                                   .scratch_bytes = group_norm_scratch_bytes};
