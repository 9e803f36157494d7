#include "kernels/cuda/runtime/gpu.h"

#include <nvtx3/nvToolsExt.h>

/* Ranges belong to a thread, as a device does. */
static _Thread_local bool in_range;

bool gpu_new_event(DeviceEvent **event, Device *device, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    CUevent handle;
    if (!gpu_enter(gpu, err) || !DRIVER(err, cuEventCreate, &handle, CU_EVENT_DEFAULT))
        return false;
    ARENA_APPEND(&gpu->arena, gpu->events, gpu->event_count, handle);
    *event = (DeviceEvent *)handle;
    return true;
}

bool gpu_record(Device *device, DeviceEvent *event, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && DRIVER(err, cuEventRecord, (CUevent)event, gpu->stream->handle);
}

bool gpu_await(Device *device, DeviceEvent *event, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && gpu_wait_event(gpu, (CUevent)event, err);
}

bool gpu_event(Device *device, DeviceEvent *event, const char *next, Error *err)
{
    if (in_range)
        nvtxRangePop();
    in_range = next != NULL;
    if (in_range)
        nvtxRangePushA(next);
    return gpu_record(device, event, err);
}

bool gpu_interval(double *seconds, Device *device, DeviceEvent *from, DeviceEvent *to, Error *err)
{
    float milliseconds;
    if (!gpu_await(device, to, err) ||
        !DRIVER(err, cuEventElapsedTime, &milliseconds, (CUevent)from, (CUevent)to))
        return false;
    *seconds = milliseconds / 1e3;
    return true;
}
