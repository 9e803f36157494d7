#include "kernels/cuda/update.h"

#include "kernels/cuda/pass.h"

static int64_t chunks(const Tensor *vector)
{
    return vector->data ? shape_elements(vector->shape) / CHUNK : 0;
}

static ShardTensors shard_tensors(const Call *call, Tally *tally)
{
    const Tensor *gradients = &call->in[0];
    return (ShardTensors){
        .tally = tally,
        .gradients = gradients->data,
        .lengths = call->in[2].data,
        .state = call->in[1].data,
        .count = gradients->data ? gradients->shape.dims[0] : 0,
        .stride = gradients->shape.dims[1],
    };
}

bool cuda_accumulate_kernel(Pass *pass, const Call *call, Error *err)
{
    AccumulateArguments a = {
        .sum = call->out[0].data,
        .shards = shard_tensors(call, call->out[1].data),
        .parameters = *(const AccumulateParameters *)call->parameters,
    };
    return pass_launch(pass, "accumulate_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_tally_kernel(Pass *pass, const Call *call, Error *err)
{
    TallyArguments a = {
        .tally = call->out[0].data,
        .measures = call->in[0].data,
        .count = shape_elements(call->in[0].shape),
    };
    return pass_launch(pass, "tally_kernel", blocks_for(a.count), &a, err);
}

bool cuda_verdict_kernel(Pass *pass, const Call *call, Error *err)
{
    VerdictArguments a = {
        .state = call->out[0].data,
        .tally = call->in[0].data,
        .parameters = *(const VerdictParameters *)call->parameters,
    };
    return pass_launch(pass, "verdict_kernel", 1, &a, err);
}

bool cuda_resolve_kernel(Pass *pass, const Call *call, Error *err)
{
    ResolveArguments a = {
        .gradient = call->out[0].data,
        .squares = call->out[1].data,
        .scale = pass_scratch(pass, sizeof(double)),
        .sum = call->in[3].data,
        .shards = shard_tensors(call, call->out[2].data),
        .parameters = *(const VerdictParameters *)call->parameters,
    };
    return pass_launch(pass, "step_scale_kernel", 1, &a, err) &&
           pass_launch(pass, "resolve_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_clip_kernel(Pass *pass, const Call *call, Error *err)
{
    ClipArguments a = {
        .state = call->out[0].data,
        .squares = call->in[0].data,
        .chunks = shape_elements(call->in[0].shape),
        .parameters = *(const ClipParameters *)call->parameters,
    };
    return pass_launch(pass, "clip_kernel", 1, &a, err);
}

static OptimizerTensors optimizer_tensors(const Call *call)
{
    return (OptimizerTensors){
        .weights = call->out[0].data,
        .working = call->out[OPTIMIZER_WORKING].data,
        .wide_chunks = chunks(&call->out[0]) - chunks(&call->out[OPTIMIZER_WORKING]),
        .gradient = call->in[0].data,
        .decays = call->in[1].data,
        .state = call->in[2].data,
    };
}

bool cuda_sgd_kernel(Pass *pass, const Call *call, Error *err)
{
    SgdArguments a = {
        .tensors = optimizer_tensors(call),
        .velocity = call->out[1].data,
        .trust = call->in[3].data,
        .parameters = *(const SgdParameters *)call->parameters,
    };
    return pass_launch(pass, "sgd_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_adamw_kernel(Pass *pass, const Call *call, Error *err)
{
    AdamWArguments a = {
        .tensors = optimizer_tensors(call),
        .mean = call->out[1].data,
        .square = call->out[2].data,
        .factors = pass_scratch(pass, sizeof(AdamWFactors)),
        .parameters = *(const AdamWParameters *)call->parameters,
    };
    return pass_launch(pass, "adamw_factors_kernel", 1, &a, err) &&
           pass_launch(pass, "adamw_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_direction_kernel(Pass *pass, const Call *call, Error *err)
{
    AdamWArguments a = {
        .tensors = {.weights = call->in[2].data,
                    .gradient = call->out[0].data,
                    .decays = call->in[0].data,
                    .state = call->in[1].data},
        .squares = call->out[1].data,
        .mean = call->out[2].data,
        .square = call->out[3].data,
        .factors = pass_scratch(pass, sizeof(AdamWFactors)),
        .parameters = *(const AdamWParameters *)call->parameters,
    };
    return (!a.mean || pass_launch(pass, "adamw_factors_kernel", 1, &a, err)) &&
           pass_launch(pass, "direction_kernel", shape_elements(call->in[0].shape), &a, err);
}

bool cuda_trust_kernel(Pass *pass, const Call *call, Error *err)
{
    TrustArguments a = {
        .trust = call->out[0].data,
        .squares = call->in[0].data,
        .spans = call->in[1].data,
        .parameters = *(const TrustParameters *)call->parameters,
    };
    return pass_launch(pass, "trust_kernel", call->in[1].shape.dims[0], &a, err);
}

bool cuda_running_statistics_kernel(Pass *pass, const Call *call, Error *err)
{
    RunningStatisticsArguments a = {
        .running = call->out[0].data,
        .tally = call->in[0].data,
        .momentum = call->in[1].data,
        .state = call->in[2].data,
        .parameters = *(const RunningStatisticsParameters *)call->parameters,
        .count = shape_elements(call->out[0].shape),
    };
    return pass_launch(pass, "running_statistics_kernel", blocks_for(a.count), &a, err);
}
