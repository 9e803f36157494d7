#include "kernels/cuda/runtime/gpu.h"

#include "base/os/system.h"

#include <stdio.h>
#include <xxhash.h>

/* A sleep overshoots by some 50 microseconds, which matters only to a short wait. */
#define SPIN_SECONDS 200e-6
#define SLEEP_SECONDS 50e-6

typedef struct Identity {
    CUdevice handle;
    char name[96];
    int major;
    int minor;
    int processors;
    size_t bytes;
} Identity;

static bool attribute(int *value, CUdevice_attribute name, CUdevice gpu, Error *err)
{
    return DRIVER(err, cuDeviceGetAttribute, value, name, gpu);
}

static bool identify(Identity *identity, int ordinal, Error *err)
{
    if (!DRIVER(err, cuDeviceGet, &identity->handle, ordinal))
        return false;
    CUdevice gpu = identity->handle;
    if (!DRIVER(err, cuDeviceGetName, identity->name, sizeof identity->name, gpu) ||
        !DRIVER(err, cuDeviceTotalMem, &identity->bytes, gpu))
        return false;
    return attribute(&identity->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu, err) &&
           attribute(&identity->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu, err) &&
           attribute(&identity->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu, err);
}

bool gpu_check(int *capability, int64_t *bytes, int ordinal, Error *err)
{
    Identity identity;
    if (!identify(&identity, ordinal, err))
        return false;
    *capability = identity.major * 10 + identity.minor;
    *bytes = (int64_t)identity.bytes;
    if (*capability < LOCKSTEP_CUDA_OLDEST)
        return fail(err,
                    "GPU %d (%s) has compute capability %d.%d, and this build starts at %d.%d; "
                    "build for it (CUDA 12 serves 6.0 and up), or hide it with "
                    "CUDA_VISIBLE_DEVICES",
                    ordinal, identity.name, identity.major, identity.minor,
                    LOCKSTEP_CUDA_OLDEST / 10, LOCKSTEP_CUDA_OLDEST % 10);
    return true;
}

void gpu_describe(Facts *facts, int ordinal)
{
    char name[16];
    snprintf(name, sizeof name, "GPU %d", ordinal);
    Identity identity;
    int64_t bytes;
    int capability;
    Error err;
    if (identify(&identity, ordinal, &err) && gpu_check(&capability, &bytes, ordinal, &err))
        facts_add(facts, name, "%s, capability %d.%d, %d SMs, %s", identity.name, identity.major,
                  identity.minor, identity.processors, bytes_text(bytes).text);
    else
        facts_add_lack(facts, name, err.message);
}

bool gpu_start(Gpu *gpu, int ordinal, Error *err)
{
    Identity identity;
    if (!identify(&identity, ordinal, err))
        return false;
    snprintf(gpu->device.model, sizeof gpu->device.model, "%s, %d SMs", identity.name,
             identity.processors);
    gpu->handle = identity.handle;
    gpu->capability = identity.major * 10 + identity.minor;
    gpu->processors = identity.processors;
    if (!gpu_read_versions(gpu, err))
        return false;
    /* The libraries use the runtime API, which shares only the primary context. */
    if (!DRIVER(err, cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle) || !gpu_enter(gpu, err))
        return false;
    if (!DRIVER(err, cuModuleLoadData, &gpu->module, module_image))
        return false;
    if (!DRIVER(err, cuStreamCreate, &gpu->copies, CU_STREAM_NON_BLOCKING) ||
        !BLAS(err, cublasLtCreate, &gpu->blas))
        return false;
    gpu->stream = &gpu->streams[0];
    return gpu_open_streams(&gpu->device, 1, err);
}

void gpu_stop(Gpu *gpu)
{
    gpu_close_streams(gpu);
    if (gpu->blas)
        blas.cublasLtDestroy(gpu->blas);
    for (int i = 0; i < gpu->event_count; i++)
        driver.cuEventDestroy(gpu->events[i]);
    gpu_free_memory(gpu);
    if (gpu->copies)
        driver.cuStreamDestroy(gpu->copies);
    if (gpu->module)
        driver.cuModuleUnload(gpu->module);
    if (gpu->context) {
        driver.cuCtxSetCurrent(NULL);
        driver.cuDevicePrimaryCtxRelease(gpu->handle);
    }
    arena_free(&gpu->arena);
}

EngineTarget gpu_engine_target(const Gpu *gpu)
{
    return (EngineTarget){
        .graph = {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->streams[0].dnn},
        .plan = {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->streams[0].dnn},
        .excluded = &gpu->options.excluded,
    };
}

void gpu_record_algorithm(Gpu *gpu, const void *choice, size_t bytes)
{
    gpu->device.algorithms = XXH3_64bits_withSeed(choice, bytes, gpu->device.algorithms);
}

void gpu_record_engine(Gpu *gpu, const EngineChoice *choice)
{
    gpu_record_algorithm(gpu, choice, sizeof *choice);
    engine_set_add(&gpu->engines, (EngineKind)choice->kind, choice->engine);
    engine_set_print(gpu->device.engines, sizeof gpu->device.engines, &gpu->engines);
}

bool gpu_enter(Gpu *gpu, Error *err)
{
    return DRIVER(err, cuCtxSetCurrent, gpu->context);
}

/* The driver aligns to 256 bytes, and refuses a size of 0. */
bool gpu_allocate(void **memory, Gpu *gpu, size_t bytes, Error *err)
{
    CUdeviceptr address;
    if (!DRIVER(err, cuMemAlloc, &address, bytes ? bytes : 1)) {
        size_t available;
        size_t total;
        if (err->kind != ERROR_MEMORY || driver.cuMemGetInfo(&available, &total) != CUDA_SUCCESS)
            return false;
        return fail_memory(err, "the GPU has no room for %s more: %s of its %s is free",
                           bytes_text((int64_t)bytes).text, bytes_text((int64_t)available).text,
                           bytes_text((int64_t)total).text);
    }
    *memory = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the driver's type
    ARENA_APPEND(&gpu->arena, gpu->allocations, gpu->allocation_count, *memory);
    return true;
}

void gpu_free_memory(Gpu *gpu)
{
    for (int i = 0; i < gpu->allocation_count; i++)
        driver.cuMemFree(gpu_address(gpu->allocations[i]));
    gpu->allocations = NULL;
    gpu->allocation_count = 0;
}

bool gpu_free(Gpu *gpu, void *memory, Error *err)
{
    for (int i = 0; i < gpu->allocation_count; i++)
        if (gpu->allocations[i] == memory)
            gpu->allocations[i] = gpu->allocations[--gpu->allocation_count];
    return DRIVER(err, cuMemFree, gpu_address(memory));
}

bool gpu_event_new(CUevent *event, Gpu *gpu, Error *err)
{
    if (!DRIVER(err, cuEventCreate, event, CU_EVENT_DISABLE_TIMING))
        return false;
    ARENA_APPEND(&gpu->arena, gpu->events, gpu->event_count, *event);
    return true;
}

bool gpu_order(CUstream earlier, CUevent event, CUstream later, Error *err)
{
    return DRIVER(err, cuEventRecord, event, earlier) &&
           DRIVER(err, cuStreamWaitEvent, later, event, CU_EVENT_WAIT_DEFAULT);
}

bool gpu_wait(Gpu *gpu, bool (*poll)(bool *done, void *subject, Error *err), void *subject,
              Error *err)
{
    const Watchdog *watchdog = &gpu->device.watchdog;
    double spin_end = system_seconds() + SPIN_SECONDS;
    for (;;) {
        bool done = false;
        if (!poll(&done, subject, err))
            return false;
        if (done)
            return true;
        if (watchdog->healthy && !watchdog->healthy(watchdog->context, err))
            return false;
        if (system_seconds() > spin_end)
            system_sleep(SLEEP_SECONDS);
    }
}

/* A query also reports the failure of any earlier work. */
static bool read_query(bool *done, CUresult status, Error *err)
{
    *done = status == CUDA_SUCCESS;
    return status == CUDA_ERROR_NOT_READY || driver_check(status, "work on the GPU failed", err);
}

static bool poll_event(bool *done, void *event, Error *err)
{
    return read_query(done, driver.cuEventQuery(event), err);
}

static bool poll_stream(bool *done, void *stream, Error *err)
{
    return read_query(done, driver.cuStreamQuery(stream), err);
}

bool gpu_wait_event(Gpu *gpu, CUevent event, Error *err)
{
    return gpu_wait(gpu, poll_event, event, err);
}

bool gpu_wait_idle(Gpu *gpu, Error *err)
{
    if (gpu->copies && !gpu_wait(gpu, poll_stream, gpu->copies, err))
        return false;
    for (int i = 0; i < gpu->stream_count; i++)
        if (gpu->streams[i].handle && !gpu_wait(gpu, poll_stream, gpu->streams[i].handle, err))
            return false;
    return true;
}
