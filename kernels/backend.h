/* A back end: devices that hold memory and run lists of kernel calls.
 *
 * Work on a stream takes effect in the order it was asked for, but perhaps after the function
 * returns. Only the thread that opened a device uses it. */
#pragma once

#include "base/facts.h"
#include "kernels/kernels.h"

enum {
    MAX_INPUTS = 11,
    MAX_OUTPUTS = 5,
    TENSOR_ALIGNMENT = 256, /* of every tensor and allocation */
    READBACK_SLOTS = 4,
    READBACK_BYTES = 256,
    MAX_DEVICE_STREAMS = 9,
    STREAM_EVENTS = 96,
};

/* Graph kernels index with 32 bits. The kernels of the update take longer vectors. */
#define MAX_TENSOR_ELEMENTS INT32_MAX

/* `data` is a device address, and NULL where an optional tensor is absent. */
typedef struct Tensor {
    void *data;
    Shape shape;
} Tensor;

/* kernels.h gives each kernel's parameters and tensors. */
typedef struct Call {
    KernelId kernel;
    const void *parameters; /* outlives the program */
    Tensor in[MAX_INPUTS];
    Tensor out[MAX_OUTPUTS];
    bool tf32; /* lets a convolution or matmul round its f32 inputs to 10 fraction bits */
    int node;  /* for a profile: its place in a graph, from 1; or 0 */
} Call;

/* Asked again and again while a device is waited for, so that a wait on a dead peer ends. */
typedef struct Watchdog {
    bool (*healthy)(void *context, Error *err);
    void *context;
} Watchdog;

/* Each back end's own device struct starts with this. */
typedef struct Device {
    const struct Backend *backend;
    /* With the build, these two decide the bits of every result. */
    char model[128];     /* "NVIDIA H100 80GB HBM3, 132 SMs"; "x86-64 AVX2" */
    char libraries[256]; /* "cuDNN 9.13.0, cuBLASLt 13.0.2"; "none" */
    /* Whether, for tensors of this type, they do not: all devices that say so give the same bits,
     * whatever compiled them. */
    bool portable_f32, portable_bf16;
    /* What those libraries have chosen for the programs so far, which should follow from them. */
    char engines[256];                 /* cuDNN's: "fprop:5,dgrad:58" */
    uint64_t algorithms;               /* a hash of every chosen algorithm, in order */
    bool poisons;                      /* wants Backend.poison before each micro-batch */
    void (*warn)(const char *message); /* the user's to set; may be NULL */
    char fallback_reason[256]; /* why the latest call that had to take a slower method did so */
    Watchdog watchdog;         /* the user's to set; may be empty */
} Device;

typedef struct Program Program;
typedef struct DeviceEvent DeviceEvent;

typedef enum Support {
    SUPPORT_NONE,
    SUPPORT_EMULATED, /* the same kind of result, but no faster than fp32 */
    SUPPORT_NATIVE,
} Support;

typedef struct DeviceProbe {
    int devices;
    Support bf16; /* of the weakest device */
    Support fp16;
    Support tf32;
    int64_t call_bytes; /* of device memory for each compiled call, where that is worth counting */
    int64_t device_bytes; /* the memory of the smallest; 0 where it is the host's */
    char absence[256];    /* when there are none: what is missing, and the remedy */
} DeviceProbe;

typedef struct DeviceMemory {
    int64_t free;
    int64_t total;
} DeviceMemory;

typedef enum CopyKind { COPY_TO_HOST, COPY_TO_DEVICE, COPY_ON_DEVICE } CopyKind;

typedef struct Backend {
    const char *name;
    const char *device_noun;          /* "CPU device", "GPU" */
    const char *first_device_name;    /* "the CPU", "GPU 0" */
    const char *fast_precision_needs; /* what to ask for where it lacks tf32 or bf16 */
    const char *self_test_caveat;     /* what its passing does not show; may be empty */
    /* Whether device addresses are host addresses, and work is done when its function returns. */
    bool uses_host_memory;
    /* Whether any ordinal opens, so that devices are counted and never listed. */
    bool devices_are_threads;
    /* Whether it has the FUSED_KERNELS, and recomputes BatchNorm's outputs in place of storing
     * them. False with cuDNN, where that would add a pass over memory. */
    bool fuses_norms;
    /* Whether its graphs take the forms that kernels.h marks "to save traffic". Every back end
     * computes them, but the CPU only slowly, as the self-test's reference. */
    bool saves_traffic;
    /* Whether attention's work goes by AttentionParameters.longest, however short the sequences. */
    bool pads_attention;
    /* How many steps the host should queue before it reads a result; below READBACK_SLOTS. */
    int steps_in_flight;

    /* Having no device is no failure. Having one that cannot be used is. */
    bool (*probe)(DeviceProbe *probe, Error *err);
    /* Adds its devices and libraries, and each thing that it lacks. */
    void (*describe)(Facts *facts);
    bool (*open)(Device **device, int ordinal, Error *err);
    /* NULL unless `devices_are_threads`. Gives the device this many threads in all, which changes
     * no bit of any result. It opens with one. Belongs before the first `compile`. */
    bool (*set_threads)(Device *device, int threads, Error *err);
    /* Frees the device's memory and programs too. Safe after any failure. */
    void (*close)(Device *device);

    /* Where `uses_host_memory`, `memory` counts only this device's allocations, and `free_all` is
     * NULL. After `free_all`, only `memory` and `close` may be called. */
    bool (*memory)(DeviceMemory *memory, Device *device, Error *err);
    bool (*free_all)(Device *device, Error *err);

    /* The contents are undefined. Fails with ERROR_MEMORY. */
    bool (*allocate)(void **memory, Device *device, size_t bytes, Error *err);
    bool (*zero)(Device *device, void *memory, size_t bytes, Error *err);
    /* Only if the device `poisons`. Fills the memory, and the stream's scratch, with NaN. */
    bool (*poison)(Device *device, void *memory, size_t bytes, Error *err);
    /* `from` is free again on return. Does not wait for earlier work unless far ahead of it. */
    bool (*upload)(Device *device, void *to, const void *from, size_t bytes, Error *err);
    /* May be NULL. Reserves staging memory, so that two uploads of this size do not block. Like
     * `allocate`, it belongs before the first collective. */
    bool (*expect_uploads)(Device *device, size_t bytes, Error *err);
    /* Waits for all earlier work, on every stream. */
    bool (*download)(Device *device, void *to, const void *from, size_t bytes, Error *err);

    /* A small download in two halves: `end_readback` waits only for the work before its
     * `begin_readback`. */
    bool (*begin_readback)(Device *device, int slot, const void *from, size_t bytes, Error *err);
    bool (*end_readback)(Device *device, int slot, void *to, size_t bytes, Error *err);

    /* These five are NULL where `uses_host_memory`. `copy` is queued like a kernel, so its end on
     * the host must be pinned. `unpin` waits for all earlier work, and `await` only for what came
     * before the event's `record` on the stream that was in use. */
    bool (*pin)(Device *device, void *memory, size_t bytes, Error *err);
    bool (*unpin)(Device *device, void *memory, Error *err);
    bool (*copy)(Device *device, void *to, const void *from, size_t bytes, CopyKind kind,
                 Error *err);
    bool (*record)(Device *device, DeviceEvent *event, Error *err);
    bool (*await)(Device *device, DeviceEvent *event, Error *err);

    /* Copies the calls, and chooses algorithms from their shapes alone. Runs nothing: the tensors
     * may hold anything and stay as they are. */
    bool (*compile)(Program **program, Device *device, const Call *calls, int count, Error *err);
    /* May be NULL. Does for all programs so far what their first runs would otherwise allocate or
     * wait for, and runs nothing either. `lazily`, for a device without peers, leaves to a first
     * run what only that program needs. */
    bool (*finish_compiling)(Device *device, bool lazily, Error *err);
    bool (*run)(Device *device, Program *program, Error *err);

    /* These four are NULL where `devices_are_threads`. A device opens with stream 0 alone, and all
     * work goes to the stream in use. A program runs on the stream that it was compiled for, with
     * that stream's scratch memory. Only events order the work of different streams: `stream_wait`
     * waits for the work before the latest `stream_record` of that event, if there was one. */
    bool (*open_streams)(Device *device, int count, Error *err);
    void (*use_stream)(Device *device, int stream);
    bool (*stream_record)(Device *device, int stream, int event, Error *err);
    bool (*stream_wait)(Device *device, int stream, int event, Error *err);

    /* An event notes when the device reached it. `next` names the work up to the next one for
     * profilers, or is NULL. `interval` waits only for the work before `to`. */
    bool (*new_event)(DeviceEvent **event, Device *device, Error *err);
    bool (*event)(Device *device, DeviceEvent *event, const char *next, Error *err);
    bool (*interval)(double *seconds, Device *device, DeviceEvent *from, DeviceEvent *to,
                     Error *err);
} Backend;

extern const Backend cpu_backend;
/* One of its devices that keeps to our portable kernels, to compare the others with. */
bool cpu_open_portable(Device **device, Error *err);
/* In a build without the CUDA toolkit, its probe finds no device and says why. */
extern const Backend cuda_backend;

bool backend_has_kernel(const Backend *backend, KernelId kernel);
const char *kernel_name(KernelId kernel);
/* The memory traffic that a call cannot do without: each input is read once and each output written
 * once, but only where the result needs it. */
int64_t call_bytes(const Call *call);
