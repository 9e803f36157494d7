#include "parallel/blocks.h"

int64_t blocks_slice_chunks(const Job *job)
{
    return divide_up(job->model.chunks, job->placement.devices);
}

Range blocks_all_chunks(const Job *job)
{
    return (Range){0, blocks_slice_chunks(job) * job->placement.devices};
}

Range blocks_wide_chunks(const Job *job)
{
    const Model *model = &job->model;
    return model->wide_chunks < model->chunks ? (Range){0, model->wide_chunks}
                                              : blocks_all_chunks(job);
}

Range blocks_narrow_chunks(const Job *job)
{
    int64_t first = blocks_wide_chunks(job).count;
    return (Range){first, blocks_all_chunks(job).count - first};
}

bool blocks_are_shared(const Job *job)
{
    return job->placement.transport->shares_memory && job->placement.backend->is_host;
}

bool blocks_are_pooled(const Job *job)
{
    return blocks_are_shared(job) ||
           (job->placement.transport->shares_memory && job->placement.devices == 1);
}

Home block_home(const Job *job, int block)
{
    bool shared = blocks_are_shared(job);
    switch (block) {
    case BLOCK_TALLY:
        return HOME_COLLECTIVE;
    case REGION_ARENA:
        return shared ? HOME_PASSING : HOME_DEVICE;
    case BLOCK_SUM:
        return shared ? HOME_PASSING : HOME_COLLECTIVE;
    case REGION_WEIGHTS:
    case REGION_WORKING:
    case BLOCK_SQUARES:
    case BLOCK_TRUST_SQUARES:
        return shared ? HOME_COMMON : HOME_COLLECTIVE;
    case REGION_FROZEN:
    case REGION_FROZEN_WORKING:
    case BLOCK_SLOT:
    case BLOCK_SLOT + 1:
        return shared ? HOME_COMMON : HOME_DEVICE;
    default:
        return HOME_DEVICE;
    }
}

static int64_t sum_chunks(const Job *job)
{
    if (!blocks_are_pooled(job))
        return blocks_all_chunks(job).count;
    return job_shards(job, 0).count > 1 ? blocks_slice_chunks(job) : 0;
}

int64_t block_bytes(const Job *job, int block, bool training)
{
    const Model *model = &job->model;
    int64_t float_bytes = sizeof(float);
    int64_t chunks = blocks_all_chunks(job).count;
    int64_t slot_bytes =
        (blocks_are_shared(job) ? chunks : blocks_slice_chunks(job)) * CHUNK * float_bytes;
    int64_t measures = larger(model->measures, model->scores);
    int64_t working_chunk_bytes = CHUNK * type_bytes(TYPE_BF16);
    const int64_t always[BLOCK_COUNT] = {
        [REGION_ARENA] =
            larger(model_arena_bytes(model, training), training ? chunks * CHUNK * float_bytes : 0),
        [REGION_BATCH] = model->batch.bytes,
        [REGION_CONSTANTS] = model->constant_count * float_bytes,
        [REGION_WEIGHTS] = (training ? chunks : model->wide_chunks) * CHUNK * float_bytes,
        [REGION_FROZEN] = model->wide_frozen_chunks * CHUNK * float_bytes,
        [REGION_WORKING] = model->wide_chunks < model->chunks ? chunks * working_chunk_bytes : 0,
        [REGION_FROZEN_WORKING] = model->wide_frozen_chunks < model->frozen_chunks
                                      ? model->frozen_chunks * working_chunk_bytes
                                      : 0,
        [REGION_MEASURES] = measures * float_bytes,
        [REGION_RUNNING] = model->measures * float_bytes,
        [BLOCK_TALLY] = tally_bytes(measures),
        [BLOCK_STATE] = sizeof(StepState),
    };
    if (!training)
        return always[block];
    int64_t square_bytes = chunks * (int64_t)sizeof(double);
    const int64_t to_train[BLOCK_COUNT] = {
        [BLOCK_SUM] = sum_chunks(job) * CHUNK * (int64_t)sizeof(int64_t),
        [BLOCK_SQUARES] = square_bytes,
        [BLOCK_TRUST_SQUARES] =
            job->optimizer.uses_trust ? TRUST_SQUARES_PER_CHUNK * square_bytes : 0,
        [BLOCK_LENGTHS] = chunks * (int64_t)sizeof(uint16_t),
        [BLOCK_DECAYS] = chunks,
        [BLOCK_MOMENTUM] = model->measures * float_bytes,
        [BLOCK_SPANS] = 2 * (int64_t)sizeof(int32_t) * job->optimizer.trusted_tensors,
        [BLOCK_TRUST] = job->optimizer.uses_trust ? chunks * float_bytes : 0,
        [BLOCK_SLOT] = job->optimizer.slots > 0 ? slot_bytes : 0,
        [BLOCK_SLOT + 1] = job->optimizer.slots > 1 ? slot_bytes : 0,
    };
    return always[block] + to_train[block];
}

int64_t block_idle_bytes(const Job *job, int block)
{
    int64_t wide_chunks = block == REGION_WORKING          ? job->model.wide_chunks
                          : block == REGION_FROZEN_WORKING ? job->model.wide_frozen_chunks
                                                           : 0;
    return smaller(wide_chunks * CHUNK * type_bytes(TYPE_BF16), block_bytes(job, block, false));
}

int64_t blocks_exchanged_bytes(const Job *job)
{
    return CHUNK * (blocks_all_chunks(job).count * type_bytes(TYPE_I64) +
                    blocks_wide_chunks(job).count * type_bytes(TYPE_F32) +
                    blocks_narrow_chunks(job).count * type_bytes(TYPE_BF16));
}

static int64_t bytes_at(const Job *job, Home home, bool training)
{
    int64_t bytes = 0;
    for (int block = 0; block < BLOCK_COUNT; block++)
        if (block_home(job, block) == home)
            bytes += block_bytes(job, block, training) -
                     (home == HOME_COMMON ? block_idle_bytes(job, block) : 0);
    return bytes;
}

int64_t blocks_bytes(const Job *job, bool training)
{
    return bytes_at(job, HOME_DEVICE, training) + bytes_at(job, HOME_COLLECTIVE, training) +
           bytes_at(job, HOME_PASSING, training) +
           divide_up(bytes_at(job, HOME_COMMON, training), job->placement.devices);
}

int64_t blocks_host_bytes(const Job *job, bool training)
{
    const Placement *placement = &job->placement;
    int64_t devices = placement->host_devices;
    int slots = training ? job->optimizer.slots : 0;
    int64_t bytes = snapshot_bytes(&job->model, slots);
    if (placement->backend->is_host)
        bytes += devices * blocks_bytes(job, training);
    else if (placement->transport->on_host && placement->devices > 1)
        bytes += devices * bytes_at(job, HOME_COLLECTIVE, training);
    if (!training)
        return bytes;
    /* The passing blocks come after the snapshot has been discarded, and go before it returns. */
    return bytes - smaller(devices * bytes_at(job, HOME_PASSING, true),
                           snapshot_trained_bytes(&job->model, slots));
}
