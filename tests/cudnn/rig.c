#include "tests/cudnn/rig.h"

#include "kernels/cuda/vendor/nvrtc.h"
#include "tests/cudnn/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

/* The cuBLAS that rules out the most engines: there must be plans even so. */
enum { ERRATA_CUBLAS = 130500 };

/* One graph's planning, as seen from between the product and cuDNN. */
static struct Trial {
    Descriptors owner;
    Descriptor gpu;
    EngineSet excluded;
    EngineTarget target;
    Depth depth;
    int tensors;
    Descriptor config; /* the latest that the product tried to build */
    bool was_cut_short;
} trial;

static Compiled *compiled;
static bool plants_wrong_type;
static __typeof__(cudnnBackendSetAttribute) *set_attribute;

/* As bits; all of them if cuDNN does not answer. */
static unsigned notes_of(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type)
{
    Descriptor engine;
    int notes[32];
    int64_t count;
    Error err;
    if (!descriptor_new(&engine, &trial.owner, CUDNN_BACKEND_ENGINE_DESCRIPTOR, &err) ||
        !DNN(&err, cudnnBackendGetAttribute, trial.config, CUDNN_ATTR_ENGINECFG_ENGINE,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) ||
        !DNN(&err, cudnnBackendGetAttribute, engine, name, type, COUNT_OF(notes), &count, notes))
        return ~0U;
    unsigned bits = 0;
    for (int64_t i = 0; i < count; i++)
        bits |= 1U << notes[i];
    return bits;
}

static cudnnStatus_t watch_attribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                                     cudnnBackendAttributeType_t type, int64_t count,
                                     const void *values)
{
    static const cudnnDataType_t wrong = CUDNN_DATA_INT32;
    if (name == CUDNN_ATTR_TENSOR_DATA_TYPE && trial.tensors++ == 0 && plants_wrong_type)
        values = &wrong;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
        trial.config = *(const Descriptor *)values;
        unsigned behaviour = notes_of(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
        trial.was_cut_short = trial.depth == UP_TO_COMPILING &&
                              behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1;
        if (trial.was_cut_short)
            return CUDNN_STATUS_INTERNAL_ERROR;
    }
    return set_attribute(descriptor, name, type, count, values);
}

bool rig_start(void)
{
    Error err = {ERROR_RUN, "this needs cuDNN 9.10.2 or later"};
    Nvrtc nvrtc;
    if (!dlopen(LOADER, RTLD_NOW))
        printf("%s\n", dlerror()); /* and no engine that compiles is offered, which fails */
    compiled = dlsym(dlopen(COMPILER, RTLD_NOW), "compiled");
    if (!dnn_load(&err) || dnn.cudnnGetVersion() < 91002 || !nvrtc_find(&nvrtc, &err)) {
        printf("skipped: %s\n", err.message);
        return false;
    }
    printf("cuDNN %s, NVRTC %s\n", library_version(dnn.cudnnGetVersion()).text, nvrtc.version.text);
    set_attribute = dnn.cudnnBackendSetAttribute;
    dnn.cudnnBackendSetAttribute = watch_attribute;
    return true;
}

void rig_plant_wrong_type(void)
{
    plants_wrong_type = true;
}

/* The most that a block can have. */
static int shared_kibibytes(int architecture)
{
    if (architecture == 90 || architecture == 100)
        return 227;
    if (architecture == 80)
        return 163;
    if (architecture < 75)
        return architecture == 70 ? 96 : 48;
    return architecture == 75 ? 64 : 99;
}

/* cuDNN wants every key. The other values are about those of an H100. */
static bool trial_start(int architecture, Depth depth, Error *err)
{
    trial = (struct Trial){.depth = depth};
    *compiled = (Compiled){0};
    const char *json = arena_format(
        &trial.owner.arena,
        "{\"deviceVer\":%d,\"multiProcessorCount\":132,\"warpSize\":32,"
        "\"maxSharedMemoryPerBlock\":49152,\"maxSharedMemoryPerBlockOptin\":%d,"
        "\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,"
        "\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,\"regsPerBlock\":65536,"
        "\"totalGlobalMem\":84978434048,\"smClockRateKHz\":1980000,\"l2CacheSize\":52428800,"
        "\"maxBlockSize\":[1024,1024,64],\"memClockRateKHz\":2619000,"
        "\"maxGridSize\":[2147483647,65535,65535],\"supportCoopLaunch\":1,\"pciDeviceId\":0,"
        "\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000,\"deviceName\":\"described\"}",
        architecture * 10, shared_kibibytes(architecture) << 10);
    Attribute properties = {CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                            (int64_t)strlen(json), json};
    const Descriptor *gpu = &trial.gpu;
    errata_add(&trial.excluded, architecture, dnn.cudnnGetVersion(), ERRATA_CUBLAS);
    trial.target = (EngineTarget){
        .excluded = &trial.excluded,
        .heuristics = {CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, gpu},
        .plan = {CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, gpu},
    };
    return descriptor_build(&trial.gpu, &trial.owner, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                            &properties, 1, err);
}

/* The notes can be wrong, so the code counts too. */
static bool check_compiled(Error *err)
{
    unsigned behaviour = notes_of(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
    if (trial.was_cut_short || !(behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1))
        return true;
    if (!compiled->programs)
        return fail(err, "the engine compiles its kernels, but no PTX was seen");
    return !*compiled->float_atomic ||
           fail(err, "the engine's code has a float atomic, %s", compiled->float_atomic);
}

static bool check_engine(unsigned wanted, unsigned unwanted, Error *err)
{
    unsigned notes = notes_of(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
    unwanted |=
        NOTE(NONDETERMINISTIC) | NOTE(DOWN_CONVERT_INPUTS) | NOTE(REDUCED_PRECISION_REDUCTION);
    if ((notes & (wanted | unwanted)) != wanted)
        return fail(err, "the engine has the numerical notes %#x", notes);
    return check_compiled(err);
}

/* Long sums must get the tensor cores that they are allowed. For short ones, cuDNN itself may rank
 * a plain engine first. In tf32 it does so for some long ones too, which the caller may allow. */
bool judge_convolution(const Call *call, int architecture, Depth depth, bool may_be_plain,
                       Error *err)
{
    Shape filter = (call->kernel == KERNEL_CONV_WEIGHT_GRADIENT ? call->out[0] : call->in[1]).shape;
    const ConvParameters *parameters = call->parameters;
    int64_t channels = call->kernel == KERNEL_CONV_INPUT_GRADIENT
                           ? filter.dims[0] / parameters->groups
                           : filter.dims[3];
    bool is_long = channels * filter.dims[1] * filter.dims[2] >= 512 && !may_be_plain;
    bool is_fp32 = filter.type == TYPE_F32 && !call->tf32;
    EnginePlan plan;
    bool is_sound =
        trial_start(architecture, depth, err) &&
        (conv_plan(&plan, &trial.owner, call, &trial.target, err) || trial.was_cut_short) &&
        check_engine(is_long && !is_fp32 ? NOTE(TENSOR_CORE) : 0, is_fp32 ? NOTE(TENSOR_CORE) : 0,
                     err);
    descriptors_free(&trial.owner);
    return is_sound;
}

/* cuDNN can also fuse a graph that it does not recognize. The kernel's name tells. */
static bool check_kernel(Descriptor plan, KernelId kernel, int architecture, Error *err)
{
    enum { JSON_LIMIT = 8 << 20 };
    char *json = arena_allocate(&trial.owner.arena, JSON_LIMIT);
    const char *name =
        arena_format(&trial.owner.arena, "%s_flash_%s", architecture == 90 ? "sm90" : "",
                     kernel == KERNEL_ATTENTION ? "fprop" : "bprop");
    int64_t count;
    return DNN(err, cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION,
               CUDNN_TYPE_CHAR, JSON_LIMIT - 1, &count, json) &&
           (strstr(json, name) || fail(err, "the plan has no kernel named like %s", name));
}

/* No note marks the deterministic gradient, but it alone stores the scores' gradients. */
static bool check_scores_stored(const AttentionConfig *form, Error *err)
{
    int64_t scores = (int64_t)form->sequences * form->heads * form->length * form->length;
    int64_t bytes = 0;
    int64_t count;
    if (!DNN(err, cudnnBackendGetAttribute, trial.config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
             CUDNN_TYPE_INT64, 1, &count, &bytes))
        return false;
    return bytes >= 2 * scores ||
           fail(err, "%s is too little for the deterministic gradient", bytes_text(bytes).text);
}

bool judge_attention(const AttentionConfig *form, KernelId kernel, int architecture, Depth depth,
                     Error *err)
{
    bool is_forward = kernel == KERNEL_ATTENTION;
    __typeof__(attention_plan) *plan = is_forward ? attention_plan : attention_gradient_plan;
    CudnnGraph graph = {0};
    bool is_sound =
        trial_start(architecture, depth, err) &&
        (plan(&graph, form, &trial.target, err) || trial.was_cut_short) &&
        check_engine(NOTE(TENSOR_CORE), 0, err) && (is_forward || check_scores_stored(form, err)) &&
        (trial.was_cut_short || check_kernel(graph.plan.descriptor, kernel, architecture, err));
    cudnn_graph_free(&graph);
    descriptors_free(&trial.owner);
    return is_sound;
}

bool judge_graph(GraphBuilder *build, int architecture, Error *err)
{
    EngineRequest request = {.arithmetic = ARITHMETIC_BF16, .workspace_limit = INT32_MAX};
    EnginePlan plan;
    bool is_sound =
        trial_start(architecture, WITH_COMPILING, err) && build(&request, &trial.owner, err) &&
        engine_choose(&plan, &trial.owner, &request, &trial.target, err) && check_engine(0, 0, err);
    descriptors_free(&trial.owner);
    return is_sound;
}

bool choose_for_convolution(EngineChoice *choice, const Call *call, int architecture,
                            const char *excluded, Error *err)
{
    EnginePlan plan = {0};
    bool planned = trial_start(architecture, WITH_COMPILING, err) &&
                   engine_set_parse(&trial.excluded, excluded, err) &&
                   conv_plan(&plan, &trial.owner, call, &trial.target, err);
    *choice = plan.choice;
    descriptors_free(&trial.owner);
    return planned;
}
