/* Primary contexts, the objects that belong to them, and the checks at the start of a call. */
#include "tests/simulator/driver/driver.h"

pthread_mutex_t driver_mutex = PTHREAD_MUTEX_INITIALIZER;
_Thread_local CUcontext driver_context;

static struct CUctx_st contexts[MAX_GPUS];
static Handle *handles;

CUresult driver_enter(const char *call, Needs needs)
{
    sim_call = call;
    TRY(device_check_initialized());
    if (needs == NEEDS_INIT)
        return CUDA_SUCCESS;
    REQUIRE(driver_context, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    REQUIRE(driver_context->retained, CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the current context has been released");
    if (sim_injected(driver_context->gpu))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return needs == NEEDS_NO_CAPTURE ? capture_check_none() : CUDA_SUCCESS;
}

int sim_current_gpu(void)
{
    HOLD(driver_mutex);
    return driver_context && driver_context->retained ? driver_context->gpu : -1;
}

void *handle_new(HandleKind kind, size_t bytes)
{
    Handle *handle = sim_allocate(bytes);
    *handle = (Handle){kind, driver_context, driver_context->generation, handles};
    handles = handle;
    return handle;
}

static const char *const nouns[] = {
    [HANDLE_STREAM] = "stream",     [HANDLE_EVENT] = "event", [HANDLE_MODULE] = "module",
    [HANDLE_FUNCTION] = "function", [HANDLE_GRAPH] = "graph", [HANDLE_EXECUTABLE] = "graph",
};

CUresult handle_check(const void *object, HandleKind kind)
{
    const Handle *handle = object;
    REQUIRE(handle || kind != HANDLE_STREAM, CUDA_ERROR_NOT_SUPPORTED,
            "the default stream is not simulated; use a non-blocking one");
    REQUIRE(handle, CUDA_ERROR_INVALID_HANDLE, "the %s is NULL", nouns[kind]);
    REQUIRE(handle->kind == kind, CUDA_ERROR_INVALID_HANDLE,
            "the %s has been destroyed, or is something else", nouns[kind]);
    REQUIRE(handle->generation == handle->context->generation, CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the %s's context has been released", nouns[kind]);
    return CUDA_SUCCESS;
}

CUresult handle_check_current(const void *object, HandleKind kind)
{
    TRY(handle_check(object, kind));
    CUcontext owner = ((const Handle *)object)->context;
    REQUIRE(owner == driver_context, CUDA_ERROR_INVALID_HANDLE,
            "the %s belongs to GPU %d, but GPU %d is current", nouns[kind], owner->gpu,
            driver_context->gpu);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(NEEDS_INIT);
    int gpu;
    TRY(device_find(&gpu, device));
    *context = &contexts[gpu];
    contexts[gpu].retained++;
    if (!contexts[gpu].started) {
        contexts[gpu].gpu = gpu;
        contexts[gpu].started = true;
        schedule_start(&contexts[gpu]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER(NEEDS_INIT);
    int gpu;
    TRY(device_find(&gpu, device));
    CUcontext context = &contexts[gpu];
    REQUIRE(context->retained, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (context->retained == 1)
        schedule_drain(context);
    if (--context->retained == 0) {
        context->generation++;
        context->streams = NULL;
        memory_release(gpu);
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(NEEDS_INIT);
    driver_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER(NEEDS_NO_CAPTURE);
    schedule_drain(driver_context);
    return CUDA_SUCCESS;
}
