#include "kernels/cuda/runtime/gpu.h"

#include <assert.h>

/* A cuDNN handle holds state for the work that it has queued, so streams do not share one. */
static bool open_stream(GpuStream *stream, Error *err)
{
    if (!DRIVER(err, cuStreamCreate, &stream->handle, CU_STREAM_NON_BLOCKING))
        return false;
    return DNN(err, cudnnCreate, &stream->dnn) &&
           DNN(err, cudnnSetStream, stream->dnn, stream->handle);
}

bool gpu_open_streams(Device *device, int count, Error *err)
{
    assert(count <= MAX_DEVICE_STREAMS);
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    while (gpu->stream_count < count)
        if (!open_stream(&gpu->streams[gpu->stream_count++], err))
            return false;
    for (int i = 0; i < STREAM_EVENTS; i++)
        if (!gpu->stream_events[i] && !gpu_event_new(&gpu->stream_events[i], gpu, err))
            return false;
    return true;
}

void gpu_close_streams(Gpu *gpu)
{
    for (int i = 0; i < gpu->stream_count; i++) {
        if (gpu->streams[i].dnn)
            dnn.cudnnDestroy(gpu->streams[i].dnn);
        if (gpu->streams[i].handle)
            driver.cuStreamDestroy(gpu->streams[i].handle);
    }
}

void gpu_use_stream(Device *device, int stream)
{
    Gpu *gpu = (Gpu *)device;
    assert(stream < gpu->stream_count);
    gpu->stream = &gpu->streams[stream];
}

bool gpu_stream_record(Device *device, int stream, int event, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) &&
           DRIVER(err, cuEventRecord, gpu->stream_events[event], gpu->streams[stream].handle);
}

bool gpu_stream_wait(Device *device, int stream, int event, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && DRIVER(err, cuStreamWaitEvent, gpu->streams[stream].handle,
                                         gpu->stream_events[event], CU_EVENT_WAIT_DEFAULT);
}
