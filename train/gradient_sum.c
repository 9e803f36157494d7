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
 * owners and weights back, a bucket at a time. With NCCL that is on a stream of its own, so that
 * gradients leave during the backward pass, as in DDP, and weights arrive during the forward pass.
 */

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

static bool message_accumulate(Rank *rank, Range buckets, int64_t round, Error *err)
{
    if (!buckets.count)
        return true;
    if (!rank_join_streams(rank, err))
        return false;
    bool sends_gradients = rank->buckets.sends_gradients;
    rank_use_stream(rank, rank->sum_stream);
    bool queued = sends_gradients ? send_gradients(rank, buckets, round, err)
                                  : send_sums(rank, buckets, round, err);
    rank_use_stream(rank, MAIN_STREAM);
    /* After the pass's last stage, the main stream waits for what is still on its way. */
    bool waits = buckets.first == 0 && (sends_gradients || is_last_round(rank, round));
    return queued && (!waits || rank_time_parallel(rank, TIME_COMMUNICATION, err));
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

static bool gather_weights(Rank *rank, Error *err)
{
    if (!rank_order_streams(rank, MAIN_STREAM, rank->sum_stream, err))
        return false;
    rank_use_stream(rank, rank->sum_stream);
    for (int b = 0; b < rank->buckets.count; b++)
        if (!gather_bucket_weights(rank, b, err))
            return false;
    rank_use_stream(rank, MAIN_STREAM);
    return true;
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
        return gather_weights(rank, err);
    return rank->comm->transport->all_reduce(rank->comm, (int64_t *)phase->squared_norms,
                                             squared_norm_count(rank, phase), err);
}

static bool message_reduce_scatter(Rank *rank, Error *err)
{
    if (!rank_order_streams(rank, rank->sum_stream, MAIN_STREAM, err))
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

static bool shared_accumulate(Rank *rank, Range buckets, int64_t round, Error *err)
{
    if (!rank_join_streams(rank, err))
        return false;
    /* `dequantize` adds the last round as it converts to floats, so that sum is never stored. */
    if (is_last_round(rank, round))
        return true;
    if (!barrier(rank, err) || !rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    return accumulate(rank, (int)buckets.first, round, err) && barrier(rank, err);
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
    return gather_weights(rank, err) &&
           rank_order_streams(rank, rank->sum_stream, MAIN_STREAM, err);
}
