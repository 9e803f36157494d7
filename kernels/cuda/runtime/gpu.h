/* One open GPU: its context, streams, library handles and memory. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/runtime/options.h"
#include "kernels/cuda/vendor/blas.h"
#include "kernels/cuda/vendor/dnn.h"
#include "kernels/cuda/vendor/driver.h"
#include "kernels/cuda/vendor/engine.h"

enum { PLAN_BUCKETS = 251 };

/* One of the Backend's streams. Its programs run in turn, so they share a workspace. */
typedef struct GpuStream {
    CUstream handle;
    cudnnHandle_t dnn;
    char *workspace;
    size_t workspace_bytes;
    size_t workspace_needed; /* by the programs compiled so far */
} GpuStream;

typedef struct Gpu {
    Device device;
    Arena arena;
    CUdevice handle;
    int capability; /* 86 for 8.6 */
    int processors; /* SMs */
    CUcontext context;
    CUmodule module;
    cublasLtHandle_t blas;
    bool has_nvrtc;
    GpuOptions options; /* its excluded engines include the errata */
    EngineSet engines;  /* chosen so far */
    bool has_warned_of_capture;

    GpuStream streams[MAX_DEVICE_STREAMS];
    int stream_count;
    GpuStream *stream; /* in use */
    CUevent stream_events[STREAM_EVENTS];
    CUstream copies; /* uploads on their way to a stream */

    void **allocations;
    int allocation_count;
    CUevent *events;
    int event_count;

    struct Transfers *transfers;
    struct LibraryPlan *plans[PLAN_BUCKETS]; /* a hash table */
    Program *programs;
} Gpu;

/* Fails, with the remedy, if this build cannot use the GPU. Capability 8.6 is given as 86. */
bool gpu_check(int *capability, int64_t *bytes, int ordinal, Error *err);

/* Adds what the GPU is, or why it cannot be used. */
void gpu_describe(Facts *facts, int ordinal);

/* `gpu` starts zeroed, and needs gpu_stop even after a failure. */
bool gpu_start(Gpu *gpu, int ordinal, Error *err);
void gpu_stop(Gpu *gpu);

/* What cuDNN needs to plan for this GPU. */
EngineTarget gpu_engine_target(const Gpu *gpu);

/* These note a library's choice in the Device. `choice` holds whatever decides the bits. */
void gpu_record_algorithm(Gpu *gpu, const void *choice, size_t bytes);
void gpu_record_engine(Gpu *gpu, const EngineChoice *choice);

/* Makes the GPU's context current. Every entry to the back end starts with it. */
bool gpu_enter(Gpu *gpu, Error *err);

/* Both last until gpu_stop. */
bool gpu_allocate(void **memory, Gpu *gpu, size_t bytes, Error *err);
bool gpu_event_new(CUevent *event, Gpu *gpu, Error *err);
/* Frees all allocations. Only gpu_stop may follow. */
void gpu_free_memory(Gpu *gpu);

/* Ends one allocation early. The GPU must be idle. */
bool gpu_free(Gpu *gpu, void *memory, Error *err);

/* Makes work queued on `later` from now on wait for the work queued on `earlier` so far. */
bool gpu_order(CUstream earlier, CUevent event, CUstream later, Error *err);

/* Asks `poll` until it is done or fails, or the device's Watchdog does. The driver's own waits are
 * never used: they would not return from a collective whose peer has died. */
bool gpu_wait(Gpu *gpu, bool (*poll)(bool *done, void *subject, Error *err), void *subject,
              Error *err);
bool gpu_wait_event(Gpu *gpu, CUevent event, Error *err);
bool gpu_wait_idle(Gpu *gpu, Error *err);

static inline CUdeviceptr gpu_address(const void *memory)
{
    return (uintptr_t)memory;
}

/* The fatbin of all kernels, for cuModuleLoadData (module.c). */
extern const unsigned char module_image[];

/* Fills in Device.libraries: all that decides a GPU's bits besides its model and our build. Fails,
 * with the remedy, if the libraries cannot work with this GPU or its driver (versions.c). */
bool gpu_read_versions(Gpu *gpu, Error *err);

/* Adds the toolkit, the driver, each GPU and the libraries, past any that are missing (describe.c).
 */
void cuda_describe(Facts *facts);

/* The Backend's timed events, with NVTX ranges between them (events.c). */
bool gpu_new_event(DeviceEvent **event, Device *device, Error *err);
bool gpu_record(Device *device, DeviceEvent *event, Error *err);
bool gpu_await(Device *device, DeviceEvent *event, Error *err);
bool gpu_event(Device *device, DeviceEvent *event, const char *next, Error *err);
bool gpu_interval(double *seconds, Device *device, DeviceEvent *from, DeviceEvent *to, Error *err);

/* The Backend's streams (streams.c). */
bool gpu_open_streams(Device *device, int count, Error *err);
void gpu_close_streams(Gpu *gpu);
void gpu_use_stream(Device *device, int stream);
bool gpu_stream_record(Device *device, int stream, int event, Error *err);
bool gpu_stream_wait(Device *device, int stream, int event, Error *err);
