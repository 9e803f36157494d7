#include "train/buffers.h"

int64_t buffers_chunks(const Job *job)
{
    return round_up(job->model.chunks, job->placement.devices);
}

Topology buffers_topology(const Job *job)
{
    const Placement *placement = &job->placement;
    return (Topology){placement->devices, job_micro_batches(job, 0).count,
                      .is_one_host = placement->host_devices == placement->devices};
}

Buckets buffers_buckets(const Job *job)
{
    if (buffers_share_gradients(job))
        return buckets_whole(&job->model, buffers_topology(job));
    return buckets_cut(&job->model, buffers_topology(job));
}

bool buffers_are_shared(const Job *job)
{
    return job->placement.transport->shares_memory && job->placement.backend->uses_host_memory;
}

bool buffers_share_gradients(const Job *job)
{
    return buffers_are_shared(job) ||
           (job->placement.transport->shares_memory && job->placement.devices == 1);
}

/* Nothing writes to LoRA's base, so a host's ranks share it even if they pass messages. */
static bool shares_base(const Job *job)
{
    return job->model.has_lora && job->placement.backend->uses_host_memory;
}

BufferPlacement buffer_placement(const Job *job, int buffer)
{
    bool shared = buffers_are_shared(job);
    switch (buffer) {
    case BUFFER_STEP_STATS:
    case BUFFER_WIRE:
        return BUFFER_FOR_COLLECTIVES;
    case REGION_ARENA:
    case BUFFER_SUM:
        return shared ? BUFFER_SCRATCH : BUFFER_ON_DEVICE;
    case REGION_WEIGHTS:
    case REGION_LOW_PRECISION:
    case BUFFER_SQUARED_NORMS:
    case BUFFER_TRUST_SQUARED_NORMS:
        return shared ? BUFFER_SHARED : BUFFER_FOR_COLLECTIVES;
    case REGION_FROZEN:
    case REGION_FROZEN_LOW_PRECISION:
        return shared || shares_base(job) ? BUFFER_SHARED : BUFFER_ON_DEVICE;
    case BUFFER_OPTIMIZER_STATE:
    case BUFFER_OPTIMIZER_STATE + 1:
    case BUFFER_OPTIMIZER_STATE + 2:
        return shared ? BUFFER_SHARED : BUFFER_ON_DEVICE;
    default:
        return BUFFER_ON_DEVICE;
    }
}

static int64_t sum_bytes(const Job *job)
{
    bool is_stored =
        buffers_share_gradients(job) ? job_rounds(job) > 1 : buffers_buckets(job).sends_gradients;
    int64_t own_chunks = buffers_chunks(job) / job->placement.devices;
    return is_stored ? own_chunks * CHUNK * type_bytes(TYPE_I64) : 0;
}

int64_t buffers_arrival_offset(const Bucket *bucket)
{
    return bucket_is_narrow(bucket) ? bucket->chunks.count * CHUNK * type_bytes(TYPE_F32) : 0;
}

static int64_t wire_bytes(const Job *job)
{
    if (buffers_share_gradients(job))
        return 0;
    Buckets buckets = buffers_buckets(job);
    if (!buckets.sends_gradients)
        return buffers_chunks(job) * CHUNK * type_bytes(TYPE_I64);
    int64_t most = 0;
    for (const Bucket *bucket = buckets.at; bucket < buckets.at + buckets.count; bucket++) {
        int64_t arriving = bucket->chunks.count * CHUNK * type_bytes(bucket->gradient_type);
        most = larger(most, buffers_arrival_offset(bucket) + arriving);
    }
    return most;
}

int64_t buffer_stream_bytes(const Job *job, int buffer, bool training)
{
    const Model *model = &job->model;
    int64_t float_bytes = sizeof(float);
    int64_t chunks = buffers_chunks(job);
    int64_t state_bytes =
        (buffers_are_shared(job) ? chunks : chunks / job->placement.devices) * CHUNK * float_bytes;
    int64_t stat_count = larger(model->stat_count, model->eval_outputs);
    int64_t low_precision_chunk_bytes = CHUNK * type_bytes(TYPE_BF16);
    const int64_t always[BUFFER_COUNT] = {
        [REGION_ARENA] =
            larger(model_arena_bytes(model, training), training ? chunks * CHUNK * float_bytes : 0),
        [REGION_BATCH] = model->batch.bytes,
        [REGION_CONSTANTS] = model->constant_count * float_bytes,
        [REGION_WEIGHTS] = (training ? chunks : model->fp32_chunks) * CHUNK * float_bytes,
        [REGION_FROZEN] = model->fp32_frozen_chunks * CHUNK * float_bytes,
        [REGION_LOW_PRECISION] =
            model->fp32_chunks < model->chunks ? chunks * low_precision_chunk_bytes : 0,
        [REGION_FROZEN_LOW_PRECISION] = model->fp32_frozen_chunks < model->frozen_chunks
                                            ? model->frozen_chunks * low_precision_chunk_bytes
                                            : 0,
        [REGION_STATS] = stat_count * float_bytes,
        [REGION_RUNNING] = model->stat_count * float_bytes,
        [BUFFER_STEP_STATS] = larger(step_stats_bytes(stat_count), job_gather_bytes(job)),
        [REGION_STATE] = sizeof(StepState),
    };
    if (!training)
        return always[buffer];
    int64_t norm_bytes = chunks * (int64_t)sizeof(double);
    const int64_t to_train[BUFFER_COUNT] = {
        [BUFFER_SUM] = sum_bytes(job),
        [BUFFER_WIRE] = wire_bytes(job),
        [BUFFER_SQUARED_NORMS] = norm_bytes,
        [BUFFER_TRUST_SQUARED_NORMS] =
            job->optimizer.uses_trust ? TRUST_SQUARED_NORMS_PER_CHUNK * norm_bytes : 0,
        [BUFFER_CHUNK_LENGTHS] = chunks * (int64_t)sizeof(uint16_t),
        [BUFFER_CHUNK_RATES] = chunks * (int64_t)sizeof(ChunkRates),
        [BUFFER_MOMENTUM] = model->stat_count * float_bytes,
        [BUFFER_TENSOR_SPANS] = 2 * (int64_t)sizeof(int32_t) * job->optimizer.trust_ratio_tensors,
        [BUFFER_TRUST] = job->optimizer.uses_trust ? chunks * float_bytes : 0,
        [BUFFER_RUNNING_AVERAGE] = job->optimizer.has_ema ? model->stat_count * float_bytes : 0,
    };
    if (buffer >= BUFFER_OPTIMIZER_STATE)
        return buffer - BUFFER_OPTIMIZER_STATE < job->optimizer.state_count ? state_bytes : 0;
    return always[buffer] + to_train[buffer];
}

int64_t buffer_stream_stride(const Job *job, int buffer)
{
    bool holds_micro_batch =
        buffer == REGION_ARENA || buffer == REGION_BATCH || buffer == REGION_STATS;
    return holds_micro_batch ? round_up(buffer_stream_bytes(job, buffer, true), TENSOR_ALIGNMENT)
                             : 0;
}

int64_t buffer_bytes(const Job *job, int buffer, bool training)
{
    int64_t others = training ? (job_streams(job) - 1) * buffer_stream_stride(job, buffer) : 0;
    return others + buffer_stream_bytes(job, buffer, training);
}

int64_t buffer_idle_bytes(const Job *job, int buffer)
{
    int64_t fp32_chunks = buffer == REGION_LOW_PRECISION          ? job->model.fp32_chunks
                          : buffer == REGION_FROZEN_LOW_PRECISION ? job->model.fp32_frozen_chunks
                                                                  : 0;
    return smaller(fp32_chunks * CHUNK * type_bytes(TYPE_BF16), buffer_bytes(job, buffer, false));
}

static int64_t bytes_at(const Job *job, BufferPlacement placement, bool training)
{
    int64_t bytes = 0;
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
        if (buffer_placement(job, buffer) == placement)
            bytes += buffer_bytes(job, buffer, training) -
                     (placement == BUFFER_SHARED ? buffer_idle_bytes(job, buffer) : 0);
    return bytes;
}

int64_t buffers_bytes(const Job *job, bool training)
{
    return bytes_at(job, BUFFER_ON_DEVICE, training) +
           bytes_at(job, BUFFER_FOR_COLLECTIVES, training) +
           bytes_at(job, BUFFER_SCRATCH, training) +
           divide_up(bytes_at(job, BUFFER_SHARED, training), job->placement.host_devices);
}

int64_t buffers_host_bytes(const Job *job, bool training)
{
    const Placement *placement = &job->placement;
    int64_t devices = placement->host_devices;
    int state_count = training ? job->optimizer.state_count : 0;
    int64_t bytes = snapshot_bytes(&job->model, state_count);
    if (shares_base(job)) /* which leaves the snapshot as it reaches the devices */
        bytes -= snapshot_frozen_bytes(&job->model);
    if (placement->backend->uses_host_memory)
        bytes += devices * buffers_bytes(job, training);
    else if (transport_is_staged(placement->transport, placement->backend))
        bytes += devices * transport_staging_bytes(placement->devices);
    if (!training)
        return bytes;
    /* Transient buffers take memory only while the snapshot is discarded, so the two do not add up.
     */
    return bytes - smaller(devices * bytes_at(job, BUFFER_SCRATCH, true),
                           snapshot_trained_bytes(&job->model, state_count));
}
