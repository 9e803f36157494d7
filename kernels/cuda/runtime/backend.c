#include "base/memory.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/cuda/runtime/probe.h"
#include "kernels/cuda/runtime/program.h"
#include "kernels/cuda/runtime/transfer.h"

#include <stdlib.h>

/* The first compute capability whose tensor cores take bf16 and tf32. */
enum { AMPERE = 80 };

/* cuBLASLt and cuDNN are hundreds of megabytes, so they come last. */
static bool probe_devices(DeviceProbe *probe, Error *err)
{
    if (!cuda_probe(probe, err))
        return false;
    if (!probe->devices)
        return true;
    GpuOptions options;
    if (!driver_load(err) || !gpu_options_read(&options, err))
        return false;
    probe->call_bytes = options.graphs_off ? 0 : gpu_graph_bytes_per_call();
    probe->bf16 = probe->fp16 = probe->tf32 = SUPPORT_NATIVE;
    for (int ordinal = 0; ordinal < probe->devices; ordinal++) {
        int capability;
        int64_t bytes;
        if (!gpu_check(&capability, &bytes, ordinal, err))
            return false;
        probe->device_bytes = ordinal ? smaller(probe->device_bytes, bytes) : bytes;
        if (capability < AMPERE)
            probe->bf16 = probe->tf32 = SUPPORT_NONE;
    }
    return blas_load(err) && dnn_load(err);
}

static void cuda_close(Device *device)
{
    if (!device)
        return;
    Gpu *gpu = (Gpu *)device;
    /* The transport has ended its collectives, so the remaining work needs no peer. */
    device->watchdog = (Watchdog){0};
    Error ignored;
    if (gpu->context && gpu_enter(gpu, &ignored))
        gpu_wait_idle(gpu, &ignored);
    gpu_graphs_free(gpu);
    plans_free(gpu);
    gpu_transfers_stop(gpu);
    gpu_stop(gpu);
    free(gpu);
}

static bool cuda_open(Device **device, int ordinal, Error *err)
{
    *device = NULL;
    DeviceProbe probe;
    if (!probe_devices(&probe, err))
        return false;
    if (!probe.devices)
        return fail(err, "%s", probe.absence);
    if (ordinal < 0 || ordinal >= probe.devices)
        return refuse(err, "there is no GPU %d; those visible are 0 to %d", ordinal,
                      probe.devices - 1);

    Gpu *gpu = MEMORY_NEW(Gpu);
    gpu->device.backend = &cuda_backend;
    if (!gpu_start(gpu, ordinal, err) || !gpu_transfers_start(gpu, err)) {
        cuda_close(&gpu->device);
        return fail_within(err, "cannot open GPU %d", ordinal);
    }
    *device = &gpu->device;
    return true;
}

static bool cuda_memory(DeviceMemory *memory, Device *device, Error *err)
{
    size_t available;
    size_t total;
    if (!gpu_enter((Gpu *)device, err) || !DRIVER(err, cuMemGetInfo, &available, &total))
        return false;
    *memory = (DeviceMemory){(int64_t)available, (int64_t)total};
    return true;
}

static bool cuda_vacate(Device *device, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err) || !gpu_wait_idle(gpu, err))
        return false;
    gpu_free_memory(gpu);
    return true;
}

static bool cuda_allocate(void **memory, Device *device, size_t bytes, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && gpu_allocate(memory, gpu, bytes, err);
}

static bool fill(Gpu *gpu, void *memory, uint8_t byte, size_t bytes, Error *err)
{
    return !bytes || (gpu_enter(gpu, err) && DRIVER(err, cuMemsetD8Async, gpu_address(memory), byte,
                                                    bytes, gpu->stream->handle));
}

static bool cuda_zero(Device *device, void *memory, size_t bytes, Error *err)
{
    return fill((Gpu *)device, memory, 0, bytes, err);
}

/* All ones is NaN in every floating-point type. */
static bool cuda_poison(Device *device, void *memory, size_t bytes, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return fill(gpu, memory, UINT8_MAX, bytes, err) &&
           fill(gpu, gpu->stream->workspace, UINT8_MAX, gpu->stream->workspace_bytes, err);
}

const Backend cuda_backend = {
    CUDA_BACKEND_NAMES,
    .saves_traffic = true,
    .pads_attention = true,
    .steps_in_flight = 2,
    .probe = probe_devices,
    .describe = cuda_describe,
    .open = cuda_open,
    .close = cuda_close,
    .memory = cuda_memory,
    .free_all = cuda_vacate,
    .allocate = cuda_allocate,
    .zero = cuda_zero,
    .poison = cuda_poison,
    .upload = gpu_upload,
    .expect_uploads = gpu_expect_uploads,
    .download = gpu_download,
    .begin_readback = gpu_begin_readback,
    .end_readback = gpu_end_readback,
    .pin = gpu_pin,
    .unpin = gpu_unpin,
    .copy = gpu_copy,
    .record = gpu_record,
    .await = gpu_await,
    .compile = gpu_compile,
    .finish_compiling = gpu_finish_compiling,
    .run = gpu_run,
    .open_streams = gpu_open_streams,
    .use_stream = gpu_use_stream,
    .stream_record = gpu_stream_record,
    .stream_wait = gpu_stream_wait,
    .new_event = gpu_new_event,
    .event = gpu_event,
    .interval = gpu_interval,
};
