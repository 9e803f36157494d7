/* The stand-in for cuDNN: binding a plan's tensors to a variant pack, and queuing the work. */
#include "tests/simulator/libraries/dnn.h"

#include <stdio.h>

enum { WORKSPACE_ALIGNMENT = 128 };

#define PACKED(name) descriptor_attribute(pack, CUDNN_ATTR_VARIANT_PACK_##name)

/* Tensors that share a UID get the same pointer, as they do from the real library. */
static Span find_tensor(const Descriptor *pack, const View *view)
{
    Span span = {0, (size_t)view_extent(view) * view_element_bytes(view)};
    for (int64_t i = 0; i < PACKED(UNIQUE_IDS)->count; i++)
        if (PACKED(UNIQUE_IDS)->numbers[i] == view->uid)
            span.address = (CUdeviceptr)PACKED(DATA_POINTERS)->numbers[i];
    return span;
}

static bool check_tensor(Span span, const View *view, Span workspace, int gpu, const char *name)
{
    if (!span_check(span, gpu, (size_t)view->alignment, name))
        return false;
    if (span_overlaps(span, workspace))
        sim_abort("the workspace overlaps %s", name);
    return true;
}

static cudnnStatus_t submit(cudnnHandle_t handle, Task task)
{
    return sim_submit(handle->stream, handle->gpu, task) ? CUDNN_STATUS_EXECUTION_FAILED
                                                         : CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t execute_convolution(cudnnHandle_t handle, const Descriptor *plan,
                                         const Descriptor *pack, Span workspace)
{
    static const char *const names[ROLES] = {"x or dx", "w or dw", "y or dy"};
    const Engine *engine = &dnn_engines[plan->meaning.engine];
    unsigned notes = engine->notes;
    bool tf32 = notes & NOTE(TENSOR_CORE) && sim_capability(handle->gpu) >= AMPERE;
    ConvolutionTask task = {
        .convolution = plan->meaning.convolution,
        .workspace = workspace,
        .input_bits = notes & NOTE(DOWN_CONVERT_INPUTS) ? BF16_BITS
                      : tf32                            ? TF32_BITS
                                                        : FLOAT_BITS,
        .partial_bits =
            notes & NOTE(REDUCED_PRECISION_REDUCTION) || engine->rounds_dw ? BF16_BITS : FLOAT_BITS,
        .jitters = notes & NOTE(NONDETERMINISTIC) ||
                   engine_misbehaves(engine, &plan->meaning.convolution, handle->gpu),
    };
    for (Role role = X; role < ROLES; role++) {
        const View *view = &task.convolution.views[role];
        task.spans[role] = find_tensor(pack, view);
        if (!check_tensor(task.spans[role], view, workspace, handle->gpu, names[role]))
            return CUDNN_STATUS_BAD_PARAM;
    }
    Role output = convolution_output(&task.convolution);
    for (Role role = X; role < ROLES; role++)
        if (role != output && span_overlaps(task.spans[role], task.spans[output]))
            sim_abort("the output overlaps %s", names[role]);
    return submit(handle, (Task){convolution_run, &task, sizeof task, false});
}

/* A scalar that is passed by value is read from the host, and at once. */
static cudnnStatus_t bind_fusion(FusionTask *task, const Descriptor *pack, int gpu)
{
    int64_t bound = 0;
    for (int tensor = 1; tensor <= task->fusion.tensor_count; tensor++) {
        const View *view = &task->fusion.tensors[tensor];
        if (view->place == VIRTUAL)
            continue;
        char name[32];
        snprintf(name, sizeof name, "tensor %ld", view->uid);
        Span span = find_tensor(pack, view);
        REQUIRE(span.address, CUDNN_STATUS_BAD_PARAM, "the variant pack has no pointer for %s",
                name);
        bound++;
        if (view->place == BY_VALUE) /* NOLINTNEXTLINE(performance-no-int-to-ptr): it was one */
            view_gather(&task->values[tensor], view, (const void *)span.address);
        else if (check_tensor(span, view, task->workspace, gpu, name))
            task->spans[tensor] = span;
        else
            return CUDNN_STATUS_BAD_PARAM;
    }
    REQUIRE(bound == PACKED(UNIQUE_IDS)->count, CUDNN_STATUS_BAD_PARAM,
            "the variant pack has a UID that is repeated, virtual or not in the graph");
    return CUDNN_STATUS_SUCCESS;
}

static void check_outputs(const FusionTask *task)
{
    const Fusion *fusion = &task->fusion;
    const View *views = fusion->tensors;
    for (int i = 0; i < fusion->operation_count; i++) {
        int output = fusion->operations[i].tensors[RESULT];
        for (int other = 1; other <= fusion->tensor_count; other++)
            if (other != output && views_collide(&views[other], task->spans[other], &views[output],
                                                 task->spans[output]))
                sim_abort("output %ld overlaps tensor %ld", views[output].uid, views[other].uid);
    }
}

static cudnnStatus_t execute_fusion(cudnnHandle_t handle, const Descriptor *plan,
                                    const Descriptor *pack, Span workspace)
{
    FusionTask task = {
        .fusion = *plan->fusion,
        .workspace = workspace,
        .jitters = dnn_engines[plan->meaning.engine].notes & NOTE(NONDETERMINISTIC) ||
                   !fusion_repeats(plan->fusion, sim_capability(handle->gpu)),
    };
    TRY(bind_fusion(&task, pack, handle->gpu));
    check_outputs(&task);
    return submit(handle, (Task){fusion_run, &task, sizeof task, false});
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_object,
                                  cudnnBackendDescriptor_t pack_object)
{
    sim_call = __func__;
    if (sim_injected(sim_current_gpu()))
        return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    const Descriptor *plan = plan_object;
    const Descriptor *pack = pack_object;
    TRY(dnn_check_current(handle));
    TRY(descriptor_check(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
    TRY(descriptor_check(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
    REQUIRE(plan->meaning.gpu == handle->gpu, CUDNN_STATUS_BAD_PARAM,
            "the plan is for GPU %d, not %d", plan->meaning.gpu, handle->gpu);
    Span workspace = {(CUdeviceptr)PACKED(WORKSPACE)->numbers[0], (size_t)plan_workspace(plan)};
    if (!span_check(workspace, handle->gpu, WORKSPACE_ALIGNMENT, "the workspace"))
        return CUDNN_STATUS_BAD_PARAM;
    return plan->fusion ? execute_fusion(handle, plan, pack, workspace)
                        : execute_convolution(handle, plan, pack, workspace);
}
