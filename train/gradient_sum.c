/* This file orders the work. The arithmetic is in two kernels of kernels/update.h: `accumulate`
 * adds gradients to a fixed-point sum, and `dequantize` turns that sum back into floats. Their
 * loops are in kernels/cpu/ops/gradient_sum.c and kernels/cuda/ops/update.cu. */
#include "train/gradient_sum.h"

static bool accumulate(Rank *rank, const BucketPrograms *bucket, Round round, Error *err)
{
    return rank_run(rank, round.index == 0 ? &bucket->start_sum : &bucket->add_to_sum, err);
}

/* Message passing: each device adds up its own micro-batches, and the transport (NCCL, MPI, or host
 * memory between GPUs) carries the sums and the weights. */

static bool reduce_bucket(Rank *rank, const BucketPrograms *bucket, Error *err)
{
    Range part = {bucket->chunks.first * CHUNK, bucket->chunks.count * CHUNK};
    return rank->comm->transport->reduce(rank->comm, rank->buffers[BUFFER_SUM],
                                         rank->own_chunks.count * CHUNK, part, err);
}

/* For a rank that has no micro-batch at all, whose buffer still holds the last step's sums. */
static bool send_zeros(Rank *rank, const BucketPrograms *bucket, Error *err)
{
    int64_t *sum = (int64_t *)rank->buffers[BUFFER_SUM] + bucket->chunks.first * CHUNK;
    if (!rank->backend->zero(rank->device, sum, bucket->chunks.count * CHUNK * sizeof *sum, err))
        return false;
    return !rank->comm->transport->overlaps || reduce_bucket(rank, bucket, err);
}

static bool message_accumulate(Rank *rank, const BucketPrograms *bucket, Round round, Error *err)
{
    if (!round.own_count)
        return send_zeros(rank, bucket, err);
    if (round.index == round.own_count) /* this rank has no micro-batch in the last round */
        return true;
    if (!accumulate(rank, bucket, round, err))
        return false;
    /* As in DDP, a finished bucket is reduced while the last backward pass goes on. */
    bool sends = round.index == round.own_count - 1 && rank->comm->transport->overlaps;
    return !sends || reduce_bucket(rank, bucket, err);
}

/* Each weight travels in the type that graphs read it in. */
static bool message_all_gather(Rank *rank, const PhaseProgram *phase, Error *err)
{
    const Job *job = rank->job;
    const UpdateMemory *memory = &rank->memory;
    if (!rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    if (phase->squared_norms)
        return rank_gather_chunks(rank, phase->squared_norms, buffers_all_chunks(job),
                                  phase->squared_norms_per_chunk * (int64_t)sizeof(double), err);
    return rank_gather_chunks(rank, memory->weights, buffers_fp32_chunks(job),
                              CHUNK * sizeof *memory->weights, err) &&
           rank_gather_chunks(rank, memory->low_precision, buffers_bf16_chunks(job),
                              CHUNK * sizeof *memory->low_precision, err);
}

static bool begin_reduction(Rank *rank, Error *err)
{
    return rank_time_parallel(rank, TIME_COMMUNICATION, err) &&
           profiler_begin_reduction(rank->profiler, err);
}

static bool message_reduce_scatter(Rank *rank, Error *err)
{
    const Transport *transport = rank->comm->transport;
    int64_t stats = rank->job->model.stat_count;
    if (transport->overlaps) {
        if (!begin_reduction(rank, err) || !transport->join(rank->comm, err))
            return false;
        if (!rank_sum_step_stats(rank, stats, err))
            return false;
    } else {
        /* The small all-reduce goes first and absorbs the wait for the slowest rank, so the time of
         * the large one is communication alone. */
        if (!rank_time_parallel(rank, TIME_WAITING, err) || !rank_sum_step_stats(rank, stats, err))
            return false;
        if (!begin_reduction(rank, err) || !reduce_bucket(rank, &rank->gradient_buckets[0], err))
            return false;
    }
    const PhaseProgram *dequantize = &rank->phases[0];
    if (!rank_time(rank, TIME_UPDATE, err) || !rank_run(rank, &dequantize->program, err))
        return false;
    return message_all_gather(rank, dequantize, err);
}

/* Shared memory: the owner of a slice reads every rank's gradients where the backward pass left
 * them, and writes the weights where all read them. Barriers take the place of collectives. */

static bool barrier(Rank *rank, Error *err)
{
    return rank_time_parallel(rank, TIME_WAITING, err) && group_barrier(rank->group, err);
}

static bool shared_accumulate(Rank *rank, const BucketPrograms *bucket, Round round, Error *err)
{
    /* `dequantize` adds the last round as it converts to floats, so that sum is never stored. */
    if (round.index == round.count - 1)
        return true;
    if (!barrier(rank, err) || !rank_time_parallel(rank, TIME_COMMUNICATION, err))
        return false;
    return accumulate(rank, bucket, round, err) && barrier(rank, err);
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
