/* Attention takes cuDNN's fused kernels where it can, and otherwise the plain path. */
#include "kernels/cuda/attention_plain.h"
#include "kernels/cuda/attention_stage.h"

#include <stdio.h>

/* The two paths drop differently, so both directions are fused or neither is. */
typedef struct Fusion {
    Formula forward;
    Formula gradient;
    bool is_planned;
} Fusion;

/* A lack of memory is a failure, for it must not change the path. */
static bool fusion_prepare(void *state, Gpu *gpu, const Call *call, Error *err)
{
    Fusion *fusion = state;
    EngineTarget target = engine_target(&gpu->dnn);
    Error refusal;
    fusion->is_planned =
        attention_plan(&fusion->forward, call->parameters, &target, &refusal) &&
        attention_gradient_plan(&fusion->gradient, call->parameters, &target, &refusal);
    if (!fusion->is_planned && refusal.kind == ERROR_MEMORY)
        return fail_memory(err, "%s", refusal.message);
    if (!fusion->is_planned)
        snprintf(gpu->device.detour, sizeof gpu->device.detour, "attention is not fused: %.200s",
                 refusal.message);
    return true;
}

static void fusion_release(void *state)
{
    Fusion *fusion = state;
    formula_free(&fusion->forward);
    formula_free(&fusion->gradient);
}

static const PlanKind fusion_kind = {
    .state_bytes = sizeof(Fusion),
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
    AttentionForm form = attention_form(call);
    if (call->in[0].shape.type != TYPE_BF16 || !attention_may_fuse(&form, pass->gpu->capability))
        return attention_plain(pass, call, err);
    const Fusion *fusion = pass_plan(pass, &fusion_kind, &(Call){.parameters = &form}, err);
    if (!fusion)
        return false;
    if (!fusion->is_planned)
        return attention_plain(pass, call, err);
    bool is_forward = call->kernel == KERNEL_ATTENTION;
    return attention_fused(pass, call, &form, is_forward ? &fusion->forward : &fusion->gradient,
                           err);
}

bool cuda_attention_gradient_kernel(Pass *pass, const Call *call, Error *err)
{
    return cuda_attention_kernel(pass, call, err);
}
