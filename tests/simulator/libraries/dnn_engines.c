/* The stand-in for cuDNN: handles, and the engines that its heuristics offer. */
#include "tests/simulator/libraries/dnn.h"

#include <stdio.h>
#include <stdlib.h>

/* In the order of the heuristics. Only the last five have sound notes, four of those misbehave
 * somewhere, and only the last is true fp32. */
const Engine dnn_engines[] = {
    {0, .notes = NOTE(NONDETERMINISTIC), .fuses = true},
    {1, .notes = NOTE(DOWN_CONVERT_INPUTS) | NOTE(STRICT_NAN_PROP)},
    {2, .notes = NOTE(REDUCED_PRECISION_REDUCTION)},
    {3, .broken = true, .fuses = true},
    {4, .workspace = INT64_C(1) << 40, .fuses = true},
    {47, .notes = NOTE(TENSOR_CORE), .only_on = 90, .rounds_dw = true},
    {58, .notes = NOTE(TENSOR_CORE), .workspace = 30000, .only_on = 120},
    {63, .notes = NOTE(TENSOR_CORE), .workspace = 30000, .only_on = 120},
    {5, .notes = NOTE(TENSOR_CORE), .workspace = 30000, .fuses = true},
    {6, .notes = NOTE(STRICT_NAN_PROP), .workspace = 20000},
};

bool engine_misbehaves(const Engine *engine, const Convolution *convolution, int gpu)
{
    if (engine->number == 5)
        return convolution_output(convolution) == Y && sim_capability(gpu) == 86 &&
               cudnnGetVersion() == 92301;
    return engine->only_on == 120 && sim_setting("LOCKSTEP_SIM_CUBLAS", 0) / 100 == 1305;
}

static bool is_offered(const Engine *engine, const Descriptor *heuristics)
{
    int gpu = heuristics->meaning.handle->gpu;
    if (heuristics->fusion)
        return engine->fuses;
    if (engine->number == 5 && sim_setting("LOCKSTEP_SIM_ODD_GPU", UINT64_MAX) == (uint64_t)gpu)
        return false;
    if (engine->rounds_dw && convolution_output(&heuristics->meaning.convolution) != W)
        return false;
    return !engine->only_on || engine->only_on == sim_capability(gpu);
}

int64_t plan_workspace(const Descriptor *plan)
{
    return dnn_engines[plan->meaning.engine].workspace +
           (plan->fusion ? fusion_workspace(plan->fusion) : 0);
}

size_t cudnnGetVersion(void)
{
    return sim_setting("LOCKSTEP_SIM_CUDNN", CUDNN_VERSION);
}

size_t cudnnGetCudartVersion(void)
{
    return CUDART_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_SUCCESS:
        return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM:
        return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED:
        return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED:
        return "CUDNN_STATUS_EXECUTION_FAILED";
    case CUDNN_STATUS_INTERNAL_ERROR:
        return "CUDNN_STATUS_INTERNAL_ERROR";
    default:
        return "CUDNN_STATUS_NOT_INITIALIZED";
    }
}

void cudnnGetLastErrorString(char *message, size_t bytes)
{
    snprintf(message, bytes, "the simulator gives its reasons on standard error");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    sim_call = __func__;
    int gpu = sim_current_gpu();
    REQUIRE(gpu >= 0, CUDNN_STATUS_NOT_INITIALIZED, "no context is current on this thread");
    *handle = sim_allocate(sizeof **handle);
    (*handle)->gpu = gpu;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_check_current(cudnnHandle_t handle)
{
    REQUIRE(handle, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "there is no handle");
    REQUIRE(handle->gpu == sim_current_gpu(), CUDNN_STATUS_BAD_PARAM,
            "the handle's context is not current");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    sim_call = __func__;
    TRY(dnn_check_current(handle));
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    sim_call = __func__;
    TRY(dnn_check_current(handle));
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

/* Finalizes a descriptor that the caller has created and not yet used. */
static bool fill(Descriptor *descriptor, cudnnBackendDescriptorType_t type, Meaning meaning)
{
    REQUIRE(descriptor && descriptor->type == type && !descriptor->finalized, false,
            "results need fresh descriptors of type %d", (int)type);
    descriptor->meaning = meaning;
    descriptor->finalized = true;
    return true;
}

/* As with the real library, fewer results may come than were announced. */
static int64_t get_results(Descriptor **results, int64_t room, const Descriptor *heuristics)
{
    Meaning meaning = heuristics->meaning;
    if (meaning.unsupported) {
        sim_report("there are no engines, because %s", meaning.unsupported);
        return 0;
    }
    if (!room)
        return SIM_COUNT(dnn_engines) + 1;
    int64_t count = 0;
    for (; meaning.engine < SIM_COUNT(dnn_engines) && count < room; meaning.engine++) {
        if (!is_offered(&dnn_engines[meaning.engine], heuristics))
            continue;
        if (!fill(results[count], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, meaning))
            break;
        descriptor_copy_fusion(results[count++], heuristics);
    }
    return count;
}

static int64_t get_notes(cudnnBackendNumericalNote_t *notes, int64_t room, unsigned set)
{
    int64_t count = 0;
    for (int note = 0; note < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; note++)
        if (set >> note & 1 && count++ < room)
            notes[count - 1] = (cudnnBackendNumericalNote_t)note;
    return room ? sim_min(count, room) : count;
}

#define ASKS(owner, attribute, kind)                           \
    (descriptor->type == CUDNN_BACKEND_##owner##_DESCRIPTOR && \
     name == CUDNN_ATTR_##owner##_##attribute && type == CUDNN_TYPE_##kind)

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t object,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *elements)
{
    sim_call = __func__;
    const Descriptor *descriptor = object;
    REQUIRE(descriptor && room >= 0 && (elements || !room), CUDNN_STATUS_BAD_PARAM_NULL_POINTER,
            "an argument is NULL");
    REQUIRE(descriptor->finalized, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is not finalized");
    const Engine *engine = &dnn_engines[descriptor->meaning.engine];
    int64_t found = 1;
    if (ASKS(ENGINEHEUR, RESULTS, BACKEND_DESCRIPTOR)) {
        found = get_results(elements, room, descriptor);
    } else if (ASKS(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE)) {
        found = get_notes(elements, room, engine->notes);
    } else if (ASKS(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE) ||
               ASKS(ENGINECFG, KNOB_CHOICES, BACKEND_DESCRIPTOR)) {
        found = 0;
    } else if (room && ASKS(ENGINE, GLOBAL_INDEX, INT64)) {
        *(int64_t *)elements = engine->number;
    } else if (room && ASKS(ENGINECFG, ENGINE, BACKEND_DESCRIPTOR)) {
        if (!fill(*(Descriptor **)elements, CUDNN_BACKEND_ENGINE_DESCRIPTOR, descriptor->meaning))
            return CUDNN_STATUS_BAD_PARAM;
    } else if (room && ASKS(EXECUTION_PLAN, WORKSPACE_SIZE, INT64)) {
        *(int64_t *)elements = plan_workspace(descriptor);
    } else {
        sim_report("getting attribute %d as type %d from descriptor type %d is wrong, or is not "
                   "simulated",
                   (int)name, (int)type, (int)descriptor->type);
        return CUDNN_STATUS_BAD_PARAM;
    }
    if (count)
        *count = found;
    return CUDNN_STATUS_SUCCESS;
}
