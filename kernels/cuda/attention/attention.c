/* Attention takes cuDNN's fused kernels or the plain path. Only the shape, the GPU and what
 * Device.libraries lists decide which, for the two round and drop differently. */
#include "kernels/cuda/attention/stage.h"
#include "kernels/cuda/vendor/nvrtc.h"

#include <stdio.h>

static bool fusion_prepare(void *state, Gpu *gpu, const Call *call, Error *err)
{
    CudnnGraph *graph = state;
    EngineTarget target = gpu_engine_target(gpu);
    bool planned = call->kernel == KERNEL_ATTENTION
                       ? attention_plan(graph, call->parameters, &target, err)
                       : attention_gradient_plan(graph, call->parameters, &target, err);
    if (planned) {
        gpu_record_engine(gpu, &graph->plan.choice);
        return true;
    }
    if (err->kind == ERROR_MEMORY)
        return false;
    if (!gpu->has_nvrtc)
        error_append(err, "it found no NVRTC, so " NVRTC_REMEDY);
    return fail_remedy(err,
                       ATTENTION_VARIABLE "=plain does without cuDNN's attention, more slowly");
}

static void fusion_release(void *graph)
{
    cudnn_graph_free(graph);
}

static const PlanKind fusion_kind = {
    .state_bytes = sizeof(CudnnGraph),
    .parameter_bytes = sizeof(AttentionConfig),
    .prepare = fusion_prepare,
    .release = fusion_release,
};

static bool attention_fused(LaunchContext *context, const Call *call, const AttentionConfig *config,
                            const CudnnGraph *graph, Error *err)
{
    const AttentionParameters *parameters = call->parameters;
    AttentionStaging stage = stage_call(context, call, PADDED_NSHD);
    void **slots = stage.slots;
    RepackArguments *inputs = &stage.inputs;
    if (config->has_lengths)
        slots[SLOT_LENGTHS] = inputs->lengths =
            launch_scratch(context, sizeof(int32_t) * config->sequences);
    if (config->dropout_threshold) {
        slots[SLOT_SEED] = inputs->seed = launch_scratch(context, sizeof(int64_t));
        slots[SLOT_OFFSET] = inputs->offset = launch_scratch(context, sizeof(int64_t));
        inputs->place = call->in[ATTENTION_PLACE].data;
        inputs->dropout = parameters->dropout;
    }
    if (call->kernel == KERNEL_ATTENTION_GRADIENT)
        slots[SLOT_DOTS] = launch_scratch(context, sizeof(float) * config->sequences *
                                                       config->heads * config->length);
    void *workspace = launch_scratch(context, graph->plan.workspace_bytes);
    return stage_unpack(context, &stage, err) &&
           (context->dry_run ||
            cudnn_graph_run(graph, context->gpu->stream->dnn, slots, workspace, err)) &&
           stage_pack(context, &stage, err);
}

bool cuda_attention_kernel(LaunchContext *context, const Call *call, Error *err)
{
    Gpu *gpu = context->gpu;
    if (!type_is_low_precision(call->in[0].shape.type) || gpu->options.plain_attention)
        return attention_plain(context, call, err);
    AttentionConfig config = attention_config(call);
    const char *reason =
        attention_unsupported_reason(&config, gpu->capability, dnn.cudnnGetVersion());
    if (reason) {
        snprintf(gpu->device.fallback_reason, sizeof gpu->device.fallback_reason,
                 "attention is not fused: %s", reason);
        return attention_plain(context, call, err);
    }
    const CudnnGraph *graph =
        launch_plan(context, &fusion_kind, &(Call){call->kernel, .parameters = &config}, err);
    return graph && attention_fused(context, call, &config, graph, err);
}

CUDA_KERNEL_ALIAS(attention_gradient, cuda_attention_kernel);
