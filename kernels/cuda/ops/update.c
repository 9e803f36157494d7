#include "kernels/cuda/ops/update.h"

#include "kernels/cuda/runtime/launch_context.h"

static int64_t chunks(const Tensor *vector)
{
    return vector->data ? shape_elements(vector->shape) / CHUNK : 0;
}

static MicroBatchTensors micro_batch_tensors(const Call *call, StepStats *step_stats)
{
    const Tensor *gradients = &call->in[0];
    return (MicroBatchTensors){
        .step_stats = step_stats,
        .gradients = gradients->data,
        .lengths = call->in[2].data,
        .state = call->in[1].data,
        .count = gradients->data ? gradients->shape.dims[0] : 0,
        .stride = gradients->shape.dims[1],
    };
}

bool cuda_accumulate_kernel(LaunchContext *context, const Call *call, Error *err)
{
    AccumulateArguments a = {
        .sum = call->out[0].data,
        .micro_batches = micro_batch_tensors(call, call->out[1].data),
        .parameters = *(const AccumulateParameters *)call->parameters,
    };
    return launch_kernel(context, "accumulate_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_add_stats_kernel(LaunchContext *context, const Call *call, Error *err)
{
    AddStatsArguments a = {
        .step_stats = call->out[0].data,
        .stats = call->in[0].data,
        .count = shape_elements(call->in[0].shape),
    };
    return launch_kernel(context, "add_stats_kernel", blocks_for(a.count), &a, err);
}

bool cuda_overflow_check_kernel(LaunchContext *context, const Call *call, Error *err)
{
    OverflowCheckArguments a = {
        .state = call->out[0].data,
        .step_stats = call->in[0].data,
        .parameters = *(const OverflowCheckParameters *)call->parameters,
    };
    return launch_kernel(context, "overflow_check_kernel", 1, &a, err);
}

bool cuda_dequantize_kernel(LaunchContext *context, const Call *call, Error *err)
{
    DequantizeArguments a = {
        .gradient = call->out[0].data,
        .squared_norms = call->out[1].data,
        .scale = launch_scratch(context, sizeof(double)),
        .sum = call->in[3].data,
        .micro_batches = micro_batch_tensors(call, call->out[2].data),
        .parameters = *(const OverflowCheckParameters *)call->parameters,
    };
    return launch_kernel(context, "step_scale_kernel", 1, &a, err) &&
           launch_kernel(context, "dequantize_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_clip_kernel(LaunchContext *context, const Call *call, Error *err)
{
    ClipArguments a = {
        .state = call->out[0].data,
        .squared_norms = call->in[0].data,
        .chunks = shape_elements(call->in[0].shape),
        .parameters = *(const ClipParameters *)call->parameters,
    };
    return launch_kernel(context, "clip_kernel", 1, &a, err);
}

static OptimizerTensors optimizer_tensors(const Call *call)
{
    return (OptimizerTensors){
        .weights = call->out[0].data,
        .low_precision = call->out[OPTIMIZER_LOW_PRECISION].data,
        .low_precision_type = call->out[OPTIMIZER_LOW_PRECISION].shape.type,
        .fp32_chunks = chunks(&call->out[0]) - chunks(&call->out[OPTIMIZER_LOW_PRECISION]),
        .gradient = call->in[0].data,
        .rates = call->in[1].data,
        .state = call->in[2].data,
    };
}

bool cuda_sgd_kernel(LaunchContext *context, const Call *call, Error *err)
{
    SgdArguments a = {
        .tensors = optimizer_tensors(call),
        .velocity = call->out[1].data,
        .trust = call->in[3].data,
        .parameters = *(const SgdParameters *)call->parameters,
    };
    return launch_kernel(context, "sgd_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_adamw_kernel(LaunchContext *context, const Call *call, Error *err)
{
    AdamWArguments a = {
        .tensors = optimizer_tensors(call),
        .mean = call->out[1].data,
        .square = call->out[2].data,
        .factors = launch_scratch(context, sizeof(AdamWFactors)),
        .parameters = *(const AdamWParameters *)call->parameters,
    };
    return launch_kernel(context, "adamw_factors_kernel", 1, &a, err) &&
           launch_kernel(context, "adamw_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_direction_kernel(LaunchContext *context, const Call *call, Error *err)
{
    AdamWArguments a = {
        .tensors = {.weights = call->in[2].data,
                    .gradient = call->out[0].data,
                    .rates = call->in[0].data,
                    .state = call->in[1].data},
        .squared_norms = call->out[1].data,
        .mean = call->out[2].data,
        .square = call->out[3].data,
        .factors = launch_scratch(context, sizeof(AdamWFactors)),
        .parameters = *(const AdamWParameters *)call->parameters,
    };
    return (!a.mean || launch_kernel(context, "adamw_factors_kernel", 1, &a, err)) &&
           launch_kernel(context, "direction_kernel", chunks(&call->out[0]), &a, err);
}

bool cuda_trust_kernel(LaunchContext *context, const Call *call, Error *err)
{
    TrustArguments a = {
        .trust = call->out[0].data,
        .squared_norms = call->in[0].data,
        .spans = call->in[1].data,
        .rates = call->in[2].data,
        .parameters = *(const TrustParameters *)call->parameters,
    };
    return launch_kernel(context, "trust_kernel", call->in[1].shape.dims[0], &a, err);
}

bool cuda_ema_kernel(LaunchContext *context, const Call *call, Error *err)
{
    EmaArguments a = {
        .average = call->out[0].data,
        .values = call->in[0].data,
        .state = call->in[1].data,
        .count = shape_elements(call->in[0].shape),
    };
    return launch_kernel(context, "ema_kernel", divide_up(a.count, CHUNK), &a, err);
}

bool cuda_running_statistics_kernel(LaunchContext *context, const Call *call, Error *err)
{
    RunningStatisticsArguments a = {
        .running = call->out[0].data,
        .step_stats = call->in[0].data,
        .momentum = call->in[1].data,
        .state = call->in[2].data,
        .parameters = *(const RunningStatisticsParameters *)call->parameters,
        .count = shape_elements(call->out[0].shape),
    };
    return launch_kernel(context, "running_statistics_kernel", blocks_for(a.count), &a, err);
}
