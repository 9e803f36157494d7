/* Attention takes cuDNN's fused kernels or the plain path. Only the shape, the GPU and what
 * Device.libraries lists decide which, for the two round and drop differently. */
#include "kernels/cuda/attention_plain.h"
#include "kernels/cuda/attention_stage.h"
#include "kernels/cuda/nvrtc.h"

#include <stdio.h>

static bool fusion_prepare(void *state, Gpu *gpu, const Call *call, Error *err)
{
    Formula *formula = state;
    EngineTarget target = gpu_engine_target(gpu);
    if (call->kernel == KERNEL_ATTENTION
            ? attention_plan(formula, call->parameters, &target, err)
            : attention_gradient_plan(formula, call->parameters, &target, err)) {
        gpu_record_engine(gpu, &formula->plan.choice);
        return true;
    }
    if (err->kind == ERROR_MEMORY)
        return false;
    if (!gpu->has_nvrtc)
        error_append(err, "it found no NVRTC, so " NVRTC_REMEDY);
    error_append(err, ATTENTION_VARIABLE "=plain does without cuDNN's attention, more slowly");
    return false;
}

static void fusion_release(void *formula)
{
    formula_free(formula);
}

static const PlanKind fusion_kind = {
    .state_bytes = sizeof(Formula),
    .parameter_bytes = sizeof(AttentionForm),
    .prepare = fusion_prepare,
    .release = fusion_release,
};

static bool attention_fused(Pass *pass, const Call *call, const AttentionForm *form,
                            const Formula *formula, Error *err)
{
    const AttentionParameters *parameters = call->parameters;
    Stage stage = stage_call(pass, call, GRID_BY_TOKEN);
    void **slots = stage.slots;
    RegridArguments *inputs = &stage.inputs;
    if (form->has_lengths)
        slots[SLOT_LENGTHS] = inputs->lengths =
            pass_scratch(pass, sizeof(int32_t) * form->sequences);
    if (form->dropout_threshold) {
        slots[SLOT_SEED] = inputs->seed = pass_scratch(pass, sizeof(int64_t));
        slots[SLOT_OFFSET] = inputs->offset = pass_scratch(pass, sizeof(int64_t));
        inputs->place = call->in[ATTENTION_PLACE].data;
        inputs->dropout = parameters->dropout;
    }
    if (call->kernel == KERNEL_ATTENTION_GRADIENT)
        slots[SLOT_DOTS] =
            pass_scratch(pass, sizeof(float) * form->sequences * form->heads * form->length);
    void *workspace = pass_scratch(pass, formula->plan.workspace_bytes);
    return stage_unpack(pass, &stage, err) &&
           (pass->rehearsal || formula_run(formula, pass->gpu->dnn, slots, workspace, err)) &&
           stage_pack(pass, &stage, err);
}

bool cuda_attention_kernel(Pass *pass, const Call *call, Error *err)
{
    Gpu *gpu = pass->gpu;
    if (call->in[0].shape.type != TYPE_BF16 || gpu->options.plain_attention)
        return attention_plain(pass, call, err);
    AttentionForm form = attention_form(call);
    const char *obstacle = attention_obstacle(&form, gpu->capability, dnn.cudnnGetVersion());
    if (obstacle) {
        snprintf(gpu->device.detour, sizeof gpu->device.detour, "attention is not fused: %s",
                 obstacle);
        return attention_plain(pass, call, err);
    }
    const Formula *formula =
        pass_plan(pass, &fusion_kind, &(Call){call->kernel, .parameters = &form}, err);
    return formula && attention_fused(pass, call, &form, formula, err);
}

bool cuda_attention_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    return cuda_attention_kernel(pass, call, err);
}
