/* The buffers that each device holds, which `plan` adds up and a rank allocates. */
#pragma once

#include "train/buckets.h"
#include "train/job/job.h"

/* The graph's regions come first. */
typedef enum DeviceBuffer {
    BUFFER_SUM = REGION_COUNT, /* the integer sum of a rank's own slices, where it adds them up */
    BUFFER_WIRE,               /* its sum of all chunks, or one bucket of the ranks' gradients */
    BUFFER_STEP_STATS,
    BUFFER_SQUARED_NORMS,
    BUFFER_TRUST_SQUARED_NORMS,
    BUFFER_CHUNK_LENGTHS,
    BUFFER_CHUNK_RATES,
    BUFFER_MOMENTUM,
    BUFFER_TENSOR_SPANS,
    BUFFER_TRUST,
    BUFFER_RUNNING_AVERAGE,
    BUFFER_OPTIMIZER_STATE, /* the first of MAX_OPTIMIZER_STATES */
    BUFFER_COUNT = BUFFER_OPTIMIZER_STATE + MAX_OPTIMIZER_STATES,
} DeviceBuffer;

/* All devices' chunks. Chunks of zeros let each own as many. */
int64_t buffers_chunks(const Job *job);

/* The job's devices, and how they cut up the weights to train them. */
Topology buffers_topology(const Job *job);
Buckets buffers_buckets(const Job *job);

/* Whether the devices compute in one memory. They then hold the weights once, and exchange none. */
bool buffers_are_shared(const Job *job);
/* Whether each device can read every other's gradients: because buffers are shared, or because it
 * is alone and neither NCCL nor MPI was asked for. The owner of a slice then adds them up itself,
 * and stores an integer sum only between a step's rounds. See train/gradient_sum.c. */
bool buffers_share_gradients(const Job *job);

typedef enum BufferPlacement {
    BUFFER_ON_DEVICE,
    BUFFER_FOR_COLLECTIVES, /* the device's too, but collectives work on it */
    /* These two only where buffers are shared, and the first for LoRA's base on CPUs. */
    BUFFER_SHARED,  /* one for all of a host's devices */
    BUFFER_SCRATCH, /* beside the other devices', and holding nothing between steps */
} BufferPlacement;

BufferPlacement buffer_placement(const Job *job, int buffer);

/* 0 for a buffer that is not needed. */
int64_t buffer_bytes(const Job *job, int buffer, bool training);
/* Each stream has its own part of the buffers that hold a micro-batch. These give one part's bytes,
 * and the distance to the next, which is 0 in other buffers. */
int64_t buffer_stream_bytes(const Job *job, int buffer, bool training);
int64_t buffer_stream_stride(const Job *job, int buffer);
/* The leading bytes of a low-precision copy that are never touched, as those weights stay fp32. */
int64_t buffer_idle_bytes(const Job *job, int buffer);

/* In BUFFER_WIRE, the bytes before a bucket's gradients as they arrive. They are added up as floats
 * from its start, so narrower ones arrive past that place. */
int64_t buffers_arrival_offset(const Bucket *bucket);

/* One device's buffers, with its share of the shared ones. */
int64_t buffers_bytes(const Job *job, bool training);

/* The most that the host holds of buffers and of a snapshot. */
int64_t buffers_host_bytes(const Job *job, bool training);
