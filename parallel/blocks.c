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

int64_t block_bytes(const Job *job, int block, bool training)
{
    const Model *model = &job->model;
    int64_t float_bytes = sizeof(float);
    int64_t chunks = blocks_all_chunks(job).count;
    int64_t slice_bytes = blocks_slice_chunks(job) * CHUNK * float_bytes;
    int64_t measures = larger(model->measures, model->scores);
    int64_t working_chunk_bytes = CHUNK * type_bytes(TYPE_BF16);
    const int64_t always[BLOCK_COUNT] = {
        [REGION_ARENA] = model_arena_bytes(model, training),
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
    const int64_t to_train[BLOCK_COUNT] = {
        [REGION_GRADIENTS] = chunks * CHUNK * float_bytes,
        [BLOCK_SUM] = chunks * CHUNK * (int64_t)sizeof(int64_t),
        [BLOCK_SQUARES] = chunks * MAX_SQUARES_PER_CHUNK * (int64_t)sizeof(double),
        [BLOCK_DECAYS] = chunks,
        [BLOCK_MOMENTUM] = model->measures * float_bytes,
        [BLOCK_SPANS] = 2 * (int64_t)sizeof(int32_t) * job->optimizer.trusted_tensors,
        [BLOCK_TRUST] = job->optimizer.uses_trust ? chunks * float_bytes : 0,
        [BLOCK_SLOT] = job->optimizer.slots > 0 ? slice_bytes : 0,
        [BLOCK_SLOT + 1] = job->optimizer.slots > 1 ? slice_bytes : 0,
    };
    return always[block] + (training ? to_train[block] : 0);
}

bool block_is_collective(int block)
{
    return block == REGION_WEIGHTS || block == REGION_WORKING || block == BLOCK_SUM ||
           block == BLOCK_TALLY || block == BLOCK_SQUARES;
}

int64_t blocks_exchanged_bytes(const Job *job)
{
    return CHUNK * (blocks_all_chunks(job).count * type_bytes(TYPE_I64) +
                    blocks_wide_chunks(job).count * type_bytes(TYPE_F32) +
                    blocks_narrow_chunks(job).count * type_bytes(TYPE_BF16));
}

int64_t blocks_bytes(const Job *job, bool training)
{
    int64_t bytes = 0;
    for (int block = 0; block < BLOCK_COUNT; block++)
        bytes += block_bytes(job, block, training);
    return bytes;
}

int64_t blocks_device_bytes(const Job *job)
{
    return blocks_bytes(job, true);
}

int64_t blocks_host_bytes(const Job *job)
{
    /* A snapshot, and a checkpoint's image of it. */
    int64_t saving =
        2 * (1 + (int64_t)job->optimizer.slots) * block_bytes(job, REGION_WEIGHTS, true);
    saving += 2 * job->model.frozen_chunks * CHUNK * (int64_t)sizeof(float);
    int64_t devices = job->placement.backend->is_host ? job->placement.host_devices : 0;
    return saving + devices * blocks_device_bytes(job);
}
