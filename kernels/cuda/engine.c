#include "kernels/cuda/engine.h"

#include "kernels/cuda/nvrtc.h"

static const char *const arithmetic_names[] = {
    [ARITHMETIC_FP32] = "fp32", [ARITHMETIC_TF32] = "tf32", [ARITHMETIC_BF16] = "bf16"};

/* FFTs and large Winograd tiles lose digits even in fp32, and any Winograd transform does once its
 * results are rounded. On fp32 tensors, tensor cores mean tf32, and converting means 16 bits. */
static bool is_unwanted(cudnnBackendNumericalNote_t note, Arithmetic arithmetic)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
        return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return arithmetic == ARITHMETIC_FP32;
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
        return arithmetic != ARITHMETIC_FP32;
    default:
        return false;
    }
}

/* A newer cuDNN may know more notes than the header does. */
enum { MAX_NOTES = 64 };

EngineTarget engine_target(const cudnnHandle_t *handle)
{
    return (EngineTarget){
        .graph = {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, handle},
        .plan = {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, handle},
    };
}

/* The choice must follow from the graph, the GPU and the versions. So an engine is passed over only
 * for what it is, and a failure of this machine, such as a lack of memory, ends the search. */
typedef enum Outcome { ACCEPTED, PASSED_OVER, FAILED } Outcome;

static Outcome finalize(Descriptor descriptor, Error *err)
{
    cudnnStatus_t status = dnn.cudnnBackendFinalize(descriptor);
    if (dnn_check(status, "cudnnBackendFinalize", err))
        return ACCEPTED;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED)
        error_append(err, NVRTC_REMEDY);
    bool is_refusal = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED ||
                      CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_BAD_PARAM;
    return is_refusal && status != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ? PASSED_OVER
                                                                                     : FAILED;
}

/* The engine configurations that the heuristics offer, best first. */
static bool list_configs(Descriptor **configs, int64_t *count, Descriptors *owner,
                         Descriptor heuristics, Error *err)
{
    int64_t offered = 0;
    if (!DNN(err, cudnnBackendGetAttribute, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &offered, NULL))
        return false;

    *count = 0;
    *configs = ARENA_NEW(&owner->arena, Descriptor, offered);
    for (int64_t i = 0; i < offered; i++)
        if (!descriptor_new(&(*configs)[i], owner, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, err))
            return false;
    if (offered && !DNN(err, cudnnBackendGetAttribute, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_TYPE_BACKEND_DESCRIPTOR, offered, count, *configs))
        return false;
    *count = smaller(*count, offered);
    return true;
}

static Outcome check_notes(Descriptors *owner, Descriptor config, Arithmetic arithmetic, Error *err)
{
    Descriptor engine;
    cudnnBackendNumericalNote_t notes[MAX_NOTES];
    int64_t count = 0;
    if (!descriptor_new(&engine, owner, CUDNN_BACKEND_ENGINE_DESCRIPTOR, err) ||
        !DNN(err, cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_ENGINE,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) ||
        !DNN(err, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
             CUDNN_TYPE_NUMERICAL_NOTE, MAX_NOTES, &count, notes))
        return FAILED;
    for (int64_t i = 0; i < smaller(count, MAX_NOTES); i++) {
        if (is_unwanted(notes[i], arithmetic)) {
            error_set(err, ERROR_RUN, "the last has numerical note %d", notes[i]);
            return PASSED_OVER;
        }
    }
    return ACCEPTED;
}

static Outcome try_config(EnginePlan *plan, Descriptors *owner, Descriptor config,
                          const EngineRequest *request, const EngineTarget *target, Error *err)
{
    const Attribute attributes[] = {
        target->plan,
        {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &config},
    };
    Outcome outcome = check_notes(owner, config, request->arithmetic, err);
    if (outcome != ACCEPTED)
        return outcome;
    if (!descriptor_draft(&plan->descriptor, owner, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                          attributes, COUNT_OF(attributes), err))
        return FAILED;
    outcome = finalize(plan->descriptor, err);
    if (outcome != ACCEPTED)
        return outcome;
    int64_t count;
    if (!DNN(err, cudnnBackendGetAttribute, plan->descriptor,
             CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
             &plan->workspace_bytes))
        return FAILED;
    if (plan->workspace_bytes <= request->workspace_limit)
        return ACCEPTED;
    error_set(err, ERROR_RUN,
              "the last needs %s of workspace, where %s is allowed; try a smaller "
              "batch.micro",
              bytes_text(plan->workspace_bytes).text, bytes_text(request->workspace_limit).text);
    return PASSED_OVER;
}

static Outcome try_mode(EnginePlan *plan, Descriptors *owner, Descriptor graph,
                        cudnnBackendHeurMode_t mode, const EngineRequest *request,
                        const EngineTarget *target, Error *err)
{
    const Attribute attributes[] = {
        {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph},
        {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode},
        target->heuristics,
    };
    Descriptor heuristics;
    if (!descriptor_draft(&heuristics, owner, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, attributes,
                          COUNT_OF(attributes), err))
        return FAILED;
    Outcome outcome = finalize(heuristics, err);
    if (outcome != ACCEPTED)
        return outcome;
    Descriptor *configs;
    int64_t count;
    if (!list_configs(&configs, &count, owner, heuristics, err))
        return FAILED;
    outcome = PASSED_OVER;
    for (int64_t i = 0; i < count && outcome == PASSED_OVER; i++)
        outcome = try_config(plan, owner, configs[i], request, target, err);
    return outcome;
}

bool engine_choose(EnginePlan *plan, Descriptors *owner, const EngineRequest *request,
                   const EngineTarget *target, Error *err)
{
    const Attribute attributes[] = {
        {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, request->count,
         request->operations},
        target->graph,
    };
    Descriptor graph;
    if (!descriptor_build(&graph, owner, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, attributes,
                          COUNT_OF(attributes), err))
        return false;

    const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    Error refusal = {ERROR_RUN, "it offered none"};
    for (int i = 0; i < COUNT_OF(modes); i++) {
        Outcome outcome = try_mode(plan, owner, graph, modes[i], request, target, &refusal);
        if (outcome == FAILED)
            *err = refusal;
        if (outcome != PASSED_OVER)
            return outcome == ACCEPTED;
    }
    return fail(err, "cuDNN has no deterministic %s engine: %s",
                arithmetic_names[request->arithmetic], refusal.message);
}

bool engine_run(const EnginePlan *plan, cudnnHandle_t handle, const int64_t *ids,
                const void *const *addresses, int count, void *workspace, Error *err)
{
    const Attribute attributes[] = {
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses},
        {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace},
    };
    Descriptors owner = {0};
    Descriptor pack;
    bool queued = descriptor_build(&pack, &owner, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, attributes,
                                   COUNT_OF(attributes), err) &&
                  DNN(err, cudnnBackendExecute, handle, plan->descriptor, pack);
    descriptors_free(&owner);
    return queued;
}
