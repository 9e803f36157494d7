/* A training step, as each rank performs it. */
#include "train/rank.h"

bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err)
{
    const Job *job = rank->job;
    plan.workers =
        (int)range_part(job_host_workers(job), rank->group->host_size, rank->group->host_rank)
            .count;
    plan.seed = job->recipe.seed;
    plan.global_batch = job->recipe.batch.global;
    plan.micro_batch_size = job->recipe.batch.micro;
    return loader_new(loader, job->dataset, plan, err);
}

static bool run(Rank *rank, const Routine *routine, Error *err)
{
    return routine_run(routine, rank->profiler, rank->device, err);
}

bool rank_upload_micro_batch(Rank *rank, const void *batch, Error *err)
{
    const BatchLayout *layout = &rank->job->model.batch;
    const MicroBatchPlace *place = batch;
    rank->counts.damaged += place->damaged;
    rank->counts.tokens += place->tokens;
    rank->length_bucket = (int)place->length_bucket;
    profiler_see_micro_batch(rank->profiler, batch);
    /* The arena holds nothing between micro-batches, so a read of what is left there is a fault. */
    if (rank->device->poisons &&
        !rank->backend->poison(rank->device, rank->buffers[REGION_ARENA],
                               buffer_bytes(rank->job, REGION_ARENA, rank->training), err))
        return false;
    return rank->backend->upload(rank->device, rank->buffers[REGION_BATCH], batch, layout->bytes,
                                 err);
}

bool rank_feed_micro_batch(Rank *rank, Loader *loader, Error *err)
{
    const void *batch;
    group_note(rank->group, ACTIVITY_UNWATCHED);
    if (!loader_next(&batch, loader, err))
        return false;
    group_note(rank->group, ACTIVITY_WORKING);
    return rank_upload_micro_batch(rank, batch, err);
}

bool rank_clear_step_stats(Rank *rank, int64_t measures, Error *err)
{
    rank->counts = (Counts){0};
    return rank->backend->zero(rank->device, rank->memory.step_stats, step_stats_bytes(measures),
                               err);
}

/* From byte `first` to byte `end`. */
static bool sum_step_stats_part(Rank *rank, int64_t first, int64_t end, Error *err)
{
    Range part = {first / type_bytes(TYPE_I64), (end - first) / type_bytes(TYPE_I64)};
    return rank->comm->transport->all_reduce(rank->comm, (int64_t *)rank->memory.step_stats, part,
                                             err);
}

static bool upload_counts(Rank *rank, Error *err)
{
    Counts counts = rank->counts;
    return (!counts.damaged && !counts.tokens) ||
           rank->backend->upload(rank->device, &rank->memory.step_stats->counts, &counts,
                                 sizeof counts, err);
}

bool rank_sum_step_stats(Rank *rank, int64_t measures, Error *err)
{
    return upload_counts(rank, err) &&
           sum_step_stats_part(rank, 0, step_stats_bytes(measures), err);
}

static bool spend(Rank *rank, TimeUse use, Error *err)
{
    return timer_switch(rank->timer, use, rank->step, err);
}

/* For the switches around a collective, which takes a lone device no time. */
static bool spend_with_others(Rank *rank, TimeUse use, Error *err)
{
    return rank->group->size == 1 || spend(rank, use, err);
}

static bool begin_step(Rank *rank, int64_t step, unsigned pending_signals, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    double rate = schedule_rate(&rank->job->schedule, step);
    int64_t asked[PENDING_KINDS];
    for (int i = 0; i < PENDING_KINDS; i++)
        asked[i] = pending_signals >> i & 1;
    group_note(rank->group, ACTIVITY_STEP);
    rank->step = step;
    return rank->backend->upload(rank->device, &memory->state->learning_rate, &rate, sizeof rate,
                                 err) &&
           rank_clear_step_stats(rank, rank->job->model.stat_count, err) &&
           (!pending_signals ||
            rank->backend->upload(rank->device, memory->step_stats->pending_signals, asked,
                                  sizeof asked, err));
}

static bool begin_micro_batch(Rank *rank, Loader *loader, Error *err)
{
    return spend(rank, TIME_INPUT, err) && rank_feed_micro_batch(rank, loader, err) &&
           spend(rank, TIME_COMPUTE, err);
}

static bool reduce_bucket(Rank *rank, const struct BucketPrograms *bucket, Error *err)
{
    Range part = {bucket->chunks.first * CHUNK, bucket->chunks.count * CHUNK};
    return rank->comm->transport->reduce(rank->comm, rank->buffers[BUFFER_SUM],
                                         rank->own_chunks.count * CHUNK, part, err);
}

/* In the rank's last micro-batch, each bucket may set off for its owners as soon as it is complete.
 */
static bool compute_micro_batch(Rank *rank, bool is_first, bool is_last, Error *err)
{
    bool sends = is_last && rank->comm->transport->overlaps;
    for (int b = 0; b < rank->bucket_count; b++) {
        const struct BucketPrograms *bucket = &rank->buckets[b];
        if (!run(rank, &bucket->pass[rank->length_bucket], err) ||
            !run(rank, &bucket->accumulate[is_first], err) ||
            (sends && !reduce_bucket(rank, bucket, err)))
            return false;
    }
    return true;
}

/* Unless the gradients have already left, the small tally goes first: its time is then the wait
 * for the last rank, and theirs is communication alone. */
static bool sum_over_ranks(Rank *rank, Error *err)
{
    Communicator *comm = rank->comm;
    int64_t measures = rank->job->model.stat_count;
    if (comm->transport->overlaps)
        return spend_with_others(rank, TIME_COMMUNICATION, err) &&
               profiler_begin_reduction(rank->profiler, err) && comm->transport->join(comm, err) &&
               rank_sum_step_stats(rank, measures, err);
    return spend_with_others(rank, TIME_WAITING, err) && rank_sum_step_stats(rank, measures, err) &&
           spend_with_others(rank, TIME_COMMUNICATION, err) &&
           profiler_begin_reduction(rank->profiler, err) &&
           reduce_bucket(rank, &rank->buckets[0], err);
}

bool rank_gather_chunks(Rank *rank, void *vector, Range chunks, int64_t chunk_bytes, Error *err)
{
    Range part = {chunks.first * chunk_bytes, chunks.count * chunk_bytes};
    return !part.count || rank->comm->transport->all_gather(
                              rank->comm, vector, rank->own_chunks.count * chunk_bytes, part, err);
}

static bool share_squared_norms(Rank *rank, const struct PhaseRoutine *phase, Error *err)
{
    return rank_gather_chunks(rank, phase->squared_norms, buffers_all_chunks(rank->job),
                              phase->squared_norms_per_chunk * (int64_t)sizeof(double), err);
}

/* Each weight travels in the type that graphs read it in. */
static bool share_weights(Rank *rank, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    return rank_gather_chunks(rank, memory->weights, buffers_fp32_chunks(rank->job),
                              CHUNK * sizeof *memory->weights, err) &&
           rank_gather_chunks(rank, memory->low_precision, buffers_bf16_chunks(rank->job),
                              CHUNK * sizeof *memory->low_precision, err);
}

/* Each device adds up its own micro-batches, and the transport carries sums and weights. */
static bool step_apart(Rank *rank, Loader *loader, Error *err)
{
    int64_t micro_batches = job_micro_batches(rank->job, rank->group->rank).count;
    for (int64_t i = 0; i < micro_batches; i++)
        if (!begin_micro_batch(rank, loader, err) ||
            !compute_micro_batch(rank, i == 0, i == micro_batches - 1, err))
            return false;
    if (!sum_over_ranks(rank, err))
        return false;
    for (int i = 0; i < rank->phase_count; i++) {
        const struct PhaseRoutine *phase = &rank->phases[i];
        if (!spend(rank, TIME_UPDATE, err) || !run(rank, &phase->routine, err) ||
            !spend_with_others(rank, TIME_COMMUNICATION, err) ||
            !(phase->squared_norms ? share_squared_norms(rank, phase, err)
                                   : share_weights(rank, err)))
            return false;
    }
    return true;
}

static bool meet(Rank *rank, Error *err)
{
    return spend_with_others(rank, TIME_WAITING, err) && group_barrier(rank->group, err);
}

/* Each owner adds up its slice of the gradients, while they are as the passes left them. */
static bool pool_round(Rank *rank, bool is_first, Error *err)
{
    return meet(rank, err) && spend_with_others(rank, TIME_COMMUNICATION, err) &&
           run(rank, &rank->buckets[0].accumulate[is_first], err) && meet(rank, err);
}

/* The gradient's scale needs the measures, and the verdict what adding the gradients tells. So the
 * tally is summed in two parts, which are also the meetings before and after. */
static bool pool_last_round(Rank *rank, Error *err)
{
    const Routine *unscaling = &rank->phases[0].routine;
    int64_t cut = offsetof(StepStats, pending_signals),
            end = step_stats_bytes(rank->job->model.stat_count);
    if (!upload_counts(rank, err))
        return false;
    if (rank->group->size == 1)
        return spend(rank, TIME_UPDATE, err) && run(rank, unscaling, err);
    return spend(rank, TIME_WAITING, err) && sum_step_stats_part(rank, cut, end, err) &&
           spend(rank, TIME_COMMUNICATION, err) && run(rank, unscaling, err) &&
           profiler_begin_reduction(rank->profiler, err) && sum_step_stats_part(rank, 0, cut, err);
}

/* A round is a micro-batch for each device. What an owner writes, the others read where it is. */
static bool step_pooled(Rank *rank, Loader *loader, Error *err)
{
    int64_t micro_batches = job_micro_batches(rank->job, rank->group->rank).count;
    int64_t last = job_micro_batches(rank->job, 0).count - 1;
    for (int64_t round = 0; round <= last; round++) {
        if (round < micro_batches && (!begin_micro_batch(rank, loader, err) ||
                                      !run(rank, &rank->buckets[0].pass[rank->length_bucket], err)))
            return false;
        if (!(round < last ? pool_round(rank, round == 0, err) : pool_last_round(rank, err)))
            return false;
    }
    for (int i = 1; i < rank->phase_count; i++)
        if (!spend_with_others(rank, TIME_UPDATE, err) ||
            !run(rank, &rank->phases[i].routine, err) || !meet(rank, err))
            return false;
    return true;
}

bool rank_queue_step(Rank *rank, Loader *loader, int64_t step, unsigned pending_signals, Error *err)
{
    /* Reading and logging a step's result counts towards the next update. */
    return begin_step(rank, step, pending_signals, err) &&
           (buffers_are_pooled(rank->job) ? step_pooled : step_apart)(rank, loader, err) &&
           timer_switch(rank->timer, TIME_UPDATE, step + 1, err) &&
           rank->backend->begin_readback(rank->device, (int)(step % READBACK_SLOTS),
                                         rank->memory.state, sizeof(StepState), err);
}
