#include "tests/cudnn/rig.h"

#define FIRST_VERSION_TO_PLAN_WITHOUT_GPU 90800

bool rig_start(size_t version)
{
    Error err;
    if (!dnn_load(&err)) {
        printf("skipped: %s\n", err.message);
        return false;
    }
    if (CUDNN_VERSION < FIRST_VERSION_TO_PLAN_WITHOUT_GPU || dnn.cudnnGetVersion() < version) {
        printf("skipped: this needs the headers of cuDNN 9.8, and a library of 9.%zu\n",
               version / 100 % 100);
        return false;
    }
    return true;
}

/* cuDNN wants every key. Besides the architecture, the values are about those of an H100. */
EngineTarget describe_gpu(Descriptor *gpu, Descriptors *owner, int architecture)
{
#if CUDNN_VERSION < FIRST_VERSION_TO_PLAN_WITHOUT_GPU
    (void)gpu, (void)owner, (void)architecture;
    return (EngineTarget){0};
#else
    const char *json = arena_format(
        &owner->arena,
        "{\"deviceVer\":%d,\"multiProcessorCount\":132,\"warpSize\":32,"
        "\"maxSharedMemoryPerBlock\":49152,\"maxSharedMemoryPerBlockOptin\":232448,"
        "\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,"
        "\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,\"regsPerBlock\":65536,"
        "\"totalGlobalMem\":84978434048,\"smClockRateKHz\":1980000,\"l2CacheSize\":52428800,"
        "\"maxBlockSize\":[1024,1024,64],\"memClockRateKHz\":2619000,"
        "\"maxGridSize\":[2147483647,65535,65535],\"supportCoopLaunch\":1,\"pciDeviceId\":0,"
        "\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000,\"deviceName\":\"described\"}",
        architecture * 10);
    Attribute properties = {CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                            (int64_t)strlen(json), json};
    Error err;
    if (!descriptor_build(gpu, owner, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties, 1, &err))
        fail_msg("%s", err.message);
    return (EngineTarget){
        .heuristics = {CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, gpu},
        .plan = {CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, gpu},
    };
#endif
}

static Descriptor part_of(Descriptor whole, Descriptors *owner, cudnnBackendAttributeName_t name,
                          cudnnBackendDescriptorType_t type)
{
    Descriptor part;
    int64_t count;
    Error err;
    assert_true(descriptor_new(&part, owner, type, &err));
    assert_true(DNN(&err, cudnnBackendGetAttribute, whole, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    &count, &part));
    return part;
}

unsigned notes_of(const EnginePlan *plan, Descriptors *owner)
{
    Descriptor config = part_of(plan->descriptor, owner, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    Descriptor engine =
        part_of(config, owner, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    Error err;
    assert_true(DNN(&err, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                    CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), &count, notes));
    unsigned bits = 0;
    for (int64_t i = 0; i < count; i++)
        bits |= 1U << notes[i];
    return bits;
}
