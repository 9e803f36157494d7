#include "kernels/cuda/stamps.h"

#include <nvtx3/nvToolsExt.h>

/* Ranges belong to a thread, as a device does. */
static _Thread_local bool in_range;

bool gpu_new_stamp(Stamp **stamp, Device *device, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    CUevent event;
    if (!gpu_enter(gpu, err) || !DRIVER(err, cuEventCreate, &event, CU_EVENT_DEFAULT))
        return false;
    ARENA_APPEND(&gpu->arena, gpu->events, gpu->event_count, event);
    *stamp = (Stamp *)event;
    return true;
}

bool gpu_stamp(Device *device, Stamp *stamp, const char *next, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (in_range)
        nvtxRangePop();
    in_range = next != NULL;
    if (in_range)
        nvtxRangePushA(next);
    return gpu_enter(gpu, err) && DRIVER(err, cuEventRecord, (CUevent)stamp, gpu->compute);
}

bool gpu_interval(double *seconds, Device *device, Stamp *from, Stamp *to, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    float milliseconds;
    if (!gpu_enter(gpu, err) || !gpu_wait_event(gpu, (CUevent)to, err) ||
        !DRIVER(err, cuEventElapsedTime, &milliseconds, (CUevent)from, (CUevent)to))
        return false;
    *seconds = milliseconds / 1e3;
    return true;
}
