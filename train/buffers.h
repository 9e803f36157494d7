/* The buffers that each device holds, which `plan` adds up and a rank allocates. */
#pragma once

#include "model/optim/update.h"
#include "train/job/job.h"

/* The graph's regions come first. */
typedef enum DeviceBuffer {
    BUFFER_SUM = REGION_COUNT,
    BUFFER_STEP_STATS,
    BUFFER_SQUARED_NORMS,
    BUFFER_TRUST_SQUARED_NORMS,
    BUFFER_CHUNK_LENGTHS,
    BUFFER_DECAYS,
    BUFFER_MOMENTUM,
    BUFFER_TENSOR_SPANS,
    BUFFER_TRUST,
    BUFFER_OPTIMIZER_STATE, /* the first of MAX_OPTIMIZER_STATES */
    BUFFER_COUNT = BUFFER_OPTIMIZER_STATE + MAX_OPTIMIZER_STATES,
} DeviceBuffer;

/* The chunks that each device owns. Chunks of zeros make the slices equal. */
int64_t buffers_slice_chunks(const Job *job);

/* All devices' chunks; the first ones, which are read and exchanged in fp32; and the rest, in bf16.
 */
Range buffers_all_chunks(const Job *job);
Range buffers_fp32_chunks(const Job *job);
Range buffers_bf16_chunks(const Job *job);

/* Whether the devices compute in one memory. They then hold the weights once, and exchange none. */
bool buffers_are_shared(const Job *job);
/* Whether each device can read every other's gradients: because buffers are shared, or because it
 * is alone and neither NCCL nor MPI was asked for. The owner of a slice then adds them up itself,
 * and stores an integer sum only between a step's rounds. See train/gradient_sum.c. */
bool buffers_share_gradients(const Job *job);

typedef enum BufferPlacement {
    BUFFER_ON_DEVICE,
    BUFFER_FOR_COLLECTIVES, /* the device's too, but collectives work on it */
    /* These two only where buffers are shared. */
    BUFFER_SHARED,  /* one for all devices */
    BUFFER_SCRATCH, /* beside the other devices', and holding nothing between steps */
} BufferPlacement;

BufferPlacement buffer_placement(const Job *job, int buffer);

/* 0 for a buffer that is not needed. */
int64_t buffer_bytes(const Job *job, int buffer, bool training);
/* The leading bytes of a low-precision copy that are never touched, as those weights stay fp32. */
int64_t buffer_idle_bytes(const Job *job, int buffer);

/* What a step sends to the owners and back, summed over the slices. */
int64_t buffers_exchanged_bytes(const Job *job);

/* One device's buffers, with its share of the shared ones. */
int64_t buffers_bytes(const Job *job, bool training);

/* The most that the host holds of buffers and of a snapshot. */
int64_t buffers_host_bytes(const Job *job, bool training);
