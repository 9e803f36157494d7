/* This file orders the work. The arithmetic is in two kernels of kernels/update.h: `accumulate`
 * adds gradients to a fixed-point sum, and `dequantize` turns that sum back into floats. Their
 * loops are in kernels/cpu/ops/gradient_sum.c and kernels/cuda/ops/update.cu. */
#include "train/gradient_sum.h"

static bool accumulate(Rank *rank, int bucket, int64_t turn, Error *err)
{
    const BucketPrograms *programs = &rank->bucket_programs[bucket];
    if (turn >= programs->turns) /* this rank has no micro-batch in the last round */
        return true;
    if (turn == 0)
        return rank_run(rank, &programs->first, err);
    return rank_run(rank, turn == programs->turns - 1 ? &programs->last : &programs->middle, err);
}

static bool is_last_round(const Rank *rank, int64_t round)
{
    return round == job_rounds(rank->job) - 1;
}

static bool barrier(Rank *rank, Error *err)
{
    return rank_time_parallel(rank, TIME_WAITING, err) && group_barrier(rank->group, err);
}

/* Message passing: the transport (NCCL, MPI, or host memory between GPUs) carries gradients to the
 * owners and weights back, a bucket at a time. A GPU does that on a stream of its own, so that
 * gradients leave during the backward pass, as in DDP, and weights arrive during the forward pass.
 * Each collective is called after the stages that run beside it, because it may block the host. */

/* Where sending holds the device up, a barrier absorbs the wait for the slowest rank, so that the
 * time of the collectives is communication alone. */
static bool begin_sending(Rank *rank, Error *err)
{
    return rank_overlaps(rank) ||
           (barrier(rank, err) && rank_time_parallel(rank, TIME_COMMUNICATION, err));
}

/* A rank that has no micro-batch at all still holds the last step's sums, and sends zeros. */
static bool reduce_scatter_bucket(Rank *rank, int bucket, Error *err)
{
    Range chunks = rank->buckets.at[bucket].chunks;
    int64_t *sum = (int64_t *)rank->buffers[BUFFER_WIRE] + chunks.first * CHUNK;
    if (!rank->bucket_programs[bucket].turns &&
        !rank->backend->zero(rank->device, sum, chunks.count * CHUNK * sizeof *sum, err))
        return false;
    int64_t slice = rank_slice(rank, bucket).count * CHUNK;
    return profiler_begin_reduction(rank->profiler, err) &&
           rank->comm->transport->reduce_scatter(rank->comm, sum, slice, err);
}

/* The wire for many micro-batches: each rank adds up its own, and sends the sum once. */
static bool send_sums(Rank *rank, Range buckets, int64_t round, Error *err)
{
    int end = (int)(buckets.first + buckets.count);
    for (int b = (int)buckets.first; b < end; b++)
        if (!accumulate(rank, b, round, err))
            return false;
    if (!is_last_round(rank, round))
        return true;
    if (!begin_sending(rank, err))
        return false;
    for (int b = (int)buckets.first; b < end; b++)
        if (!reduce_scatter_bucket(rank, b, err))
            return false;
    return true;
}

/* A rank that has no micro-batch on this stream sends what lies there, and no owner reads it. */
static bool all_to_all_bucket(Rank *rank, int index, int stream, Error *err)
{
    const Bucket *bucket = &rank->buckets.at[index];
    char *wire = rank->buffers[BUFFER_WIRE];
    const float *gradients = rank_stream_buffer(rank, stream, REGION_GRADIENTS);
    const void *sent = gradients + bucket->chunks.first * CHUNK;
    if (bucket_is_narrow(bucket)) {
        if (!rank_run(rank, &rank->bucket_programs[index].narrow[stream], err))
            return false;
        sent = wire;
    }
    int64_t slice_bytes = rank_slice(rank, index).count * CHUNK * type_bytes(bucket->gradient_type);
    return profiler_begin_reduction(rank->profiler, err) &&
           rank->comm->transport->all_to_all(rank->comm, wire + buffers_arrival_offset(bucket),
                                             sent, slice_bytes, err);
}

/* The wire for few: each micro-batch's gradient goes as it is, and its owners add it up. */
static bool send_gradients(Rank *rank, Range buckets, int64_t round, Error *err)
{
    if (!begin_sending(rank, err))
        return false;
    int streams = job_streams(rank->job);
    int64_t end = smaller((round + 1) * streams, buckets_sends(&rank->buckets));
    for (int64_t turn = round * streams; turn < end; turn++)
        for (int b = (int)buckets.first; b < buckets.first + buckets.count; b++)
            if (!all_to_all_bucket(rank, b, (int)(turn % streams), err) ||
                !accumulate(rank, b, turn, err))
                return false;
    return true;
}

static bool send_stage(Rank *rank, const Stage *stage, int64_t round, Error *err)
{
    if (!rank_await_gradients(rank, stage, err))
        return false;
    rank_use_stream(rank, rank->sum_stream);
    bool queued = rank->buckets.sends_gradients ? send_gradients(rank, stage->completes, round, err)
                                                : send_sums(rank, stage->completes, round, err);
    rank_use_stream(rank, MAIN_STREAM);
    return queued;
}

static bool message_accumulate(Rank *rank, int64_t round, Error *err)
{
    /* After its pass, the main stream waits for what is still on its way. */
    bool sends = rank->buckets.sends_gradients || is_last_round(rank, round);
    if (rank_overlaps(rank) && sends && !rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    for (int i = 0; i < rank->stage_count; i++) {
        const Stage *stage = &rank->stages[i].stage;
        if (stage->completes.count && !send_stage(rank, stage, round, err))
            return false;
    }
    return true;
}

/* Each weight travels in the type that graphs read it in. */
static bool gather_bucket_weights(Rank *rank, int index, Error *err)
{
    const Bucket *bucket = &rank->buckets.at[index];
    const BucketPrograms *programs = &rank->bucket_programs[index];
    DataType type = bucket->weight_type;
    char *vector = rank->buffers[type == TYPE_F32 ? REGION_WEIGHTS : REGION_LOW_PRECISION];
    char *first = vector + bucket->chunks.first * CHUNK * type_bytes(type);
    if (!rank_gather_bucket(rank, index, first, type, err))
        return false;
    if (programs->has_copies && !rank_run(rank, &programs->cast_copies, err))
        return false;
    return rank_publish_weights(rank, index, err);
}

/* Gathers those of the buckets before `end` that are stale. */
static bool gather_weights(Rank *rank, int end, Error *err)
{
    rank_use_stream(rank, rank->sum_stream);
    for (int b = rank->buckets.count - rank->stale_buckets; b < end; b++, rank->stale_buckets--)
        if (!gather_bucket_weights(rank, b, err))
            return false;
    rank_use_stream(rank, MAIN_STREAM);
    return true;
}

/* Where collectives overlap, a bucket is gathered only once the next pass gets near it. */
static bool begin_gathering(Rank *rank, Error *err)
{
    rank->stale_buckets = rank->buckets.count;
    if (rank_overlaps(rank))
        return rank_order_streams(rank, MAIN_STREAM, rank->sum_stream, err);
    return gather_weights(rank, rank->buckets.count, err);
}

bool gradient_sum_await_weights(Rank *rank, Range buckets, Error *err)
{
    if (!rank_overlaps(rank) || !buckets.count)
        return true;
    if (!rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    return gather_weights(rank, (int)(buckets.first + buckets.count), err) &&
           rank_await_weights(rank, buckets, err);
}

bool gradient_sum_finish(Rank *rank, Error *err)
{
    return gather_weights(rank, rank->buckets.count, err) &&
           rank_order_streams(rank, rank->sum_stream, MAIN_STREAM, err);
}

static int64_t squared_norm_count(const Rank *rank, const PhaseProgram *phase)
{
    return buffers_chunks(rank->job) * phase->squared_norms_per_chunk;
}

/* A chunk's squared norms are zeros on all ranks but its owner. Adding their bits as integers
 * therefore gathers them, for all buckets in one collective. */
static bool message_all_gather(Rank *rank, const PhaseProgram *phase, Error *err)
{
    if (!rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    if (!phase->squared_norms)
        return begin_gathering(rank, err);
    return rank->comm->transport->all_reduce(rank->comm, (int64_t *)phase->squared_norms,
                                             squared_norm_count(rank, phase), err);
}

static bool message_reduce_scatter(Rank *rank, Error *err)
{
    if (!gradient_sum_finish(rank, err))
        return false;
    if (!profiler_begin_reduction(rank->profiler, err) ||
        !rank_sum_step_stats(rank, rank->job->model.stat_count, err))
        return false;
    if (!rank_time(rank, TIME_UPDATE, err))
        return false;
    for (const PhaseProgram *phase = rank->phases; phase->squared_norms; phase++)
        if (!rank->backend->zero(rank->device, phase->squared_norms,
                                 squared_norm_count(rank, phase) * sizeof(double), err))
            return false;
    const PhaseProgram *dequantize = &rank->phases[0];
    return rank_run(rank, &dequantize->program, err) && message_all_gather(rank, dequantize, err);
}

/* Shared memory: the owner of a slice reads every rank's gradients where the backward pass left
 * them, and writes the weights where all read them. Barriers take the place of collectives. */

static bool shared_accumulate(Rank *rank, int64_t round, Error *err)
{
    if (!rank_await_gradients(rank, &rank->stages[0].stage, err))
        return false;
    /* `dequantize` adds the last round as it converts to floats, so that sum is never stored. */
    if (is_last_round(rank, round))
        return true;
    if (!barrier(rank, err) || !rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    return accumulate(rank, 0, round, err) && barrier(rank, err);
}

/* Two all-reduces, which are also the barriers: target counts before dequantizing, and then the
 * gradients' exponents for the overflow check. */
static bool shared_reduce_scatter(Rank *rank, Error *err)
{
    const ProfiledProgram *dequantize = &rank->phases[0].program;
    int64_t cut = offsetof(StepStats, pending_signals);
    int64_t end = step_stats_bytes(rank->job->model.stat_count);
    if (!rank_upload_counts(rank, err))
        return false;
    if (rank->group->size == 1)
        return rank_time(rank, TIME_UPDATE, err) && rank_run(rank, dequantize, err);
    if (!rank_time(rank, TIME_WAITING, err) || !rank_all_reduce_stats(rank, cut, end, err))
        return false;
    if (!rank_time(rank, TIME_COMMUNICATION, err) || !rank_run(rank, dequantize, err))
        return false;
    return profiler_begin_reduction(rank->profiler, err) &&
           rank_all_reduce_stats(rank, 0, cut, err);
}

static bool shared_all_gather(Rank *rank, const PhaseProgram *phase, Error *err)
{
    (void)phase;
    return barrier(rank, err);
}

const GradientSum *gradient_sum_for(const Job *job)
{
    static const GradientSum message_passing = {message_accumulate, message_reduce_scatter,
                                                message_all_gather};
    static const GradientSum shared_memory = {shared_accumulate, shared_reduce_scatter,
                                              shared_all_gather};
    return buffers_share_gradients(job) ? &shared_memory : &message_passing;
}

bool gradient_sum_share_weights(Rank *rank, Error *err)
{
    if (buffers_share_gradients(rank->job))
        return group_barrier(rank->group, err);
    return begin_gathering(rank, err) && gradient_sum_finish(rank, err);
}
