/* A training step, as each rank performs it. */
#include "parallel/rank.h"

bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err)
{
    const Job *job = rank->job;
    plan.workers =
        (int)range_part(job_host_workers(job), rank->team->host_size, rank->team->host_rank).count;
    plan.seed = job->recipe.seed;
    plan.global_batch = job->recipe.batch.global;
    plan.micro_batch = job->recipe.batch.micro;
    return loader_new(loader, job->dataset, plan, err);
}

static bool run(Rank *rank, const Routine *routine, Error *err)
{
    return routine_run(routine, rank->profiler, rank->device, err);
}

bool rank_upload_shard(Rank *rank, const void *batch, Error *err)
{
    const BatchLayout *layout = &rank->job->model.batch;
    const ShardPlace *place = (const void *)((const char *)batch + layout->offset[BATCH_PLACE]);
    rank->counts.damaged += place->damaged;
    rank->counts.tokens += place->tokens;
    rank->rung = (int)place->rung;
    profiler_see_shard(rank->profiler, batch);
    /* The arena holds nothing between micro-batches, so a read of what is left there is a fault. */
    if (rank->device->poisons &&
        !rank->backend->poison(rank->device, rank->blocks[REGION_ARENA],
                               block_bytes(rank->job, REGION_ARENA, rank->training), err))
        return false;
    return rank->backend->upload(rank->device, rank->blocks[REGION_BATCH], batch, layout->bytes,
                                 err);
}

bool rank_feed_shard(Rank *rank, Loader *loader, Error *err)
{
    const void *batch;
    team_note(rank->team, ACTIVITY_EXCUSED);
    if (!loader_next(&batch, loader, err))
        return false;
    team_note(rank->team, ACTIVITY_WORKING);
    return rank_upload_shard(rank, batch, err);
}

bool rank_clear_tally(Rank *rank, int64_t measures, Error *err)
{
    rank->counts = (Counts){0};
    return rank->backend->zero(rank->device, rank->memory.tally, tally_bytes(measures), err);
}

/* From byte `first` to byte `end`. */
static bool sum_tally_part(Rank *rank, int64_t first, int64_t end, Error *err)
{
    Range part = {first / type_bytes(TYPE_I64), (end - first) / type_bytes(TYPE_I64)};
    return rank->link->transport->all_reduce(rank->link, (int64_t *)rank->memory.tally, part, err);
}

static bool upload_counts(Rank *rank, Error *err)
{
    Counts counts = rank->counts;
    return (!counts.damaged && !counts.tokens) ||
           rank->backend->upload(rank->device, &rank->memory.tally->counts, &counts, sizeof counts,
                                 err);
}

bool rank_sum_tally(Rank *rank, int64_t measures, Error *err)
{
    return upload_counts(rank, err) && sum_tally_part(rank, 0, tally_bytes(measures), err);
}

static bool spend(Rank *rank, TimeUse use, Error *err)
{
    return stopwatch_switch(rank->watch, use, rank->step, err);
}

/* For the switches around a collective, which takes a lone device no time. */
static bool spend_with_others(Rank *rank, TimeUse use, Error *err)
{
    return rank->team->size == 1 || spend(rank, use, err);
}

static bool begin_step(Rank *rank, int64_t step, unsigned requests, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    double rate = schedule_rate(&rank->job->schedule, step);
    int64_t asked[REQUEST_KINDS];
    for (int i = 0; i < REQUEST_KINDS; i++)
        asked[i] = requests >> i & 1;
    team_note(rank->team, ACTIVITY_STEP);
    rank->step = step;
    return rank->backend->upload(rank->device, &memory->state->learning_rate, &rate, sizeof rate,
                                 err) &&
           rank_clear_tally(rank, rank->job->model.measures, err) &&
           (!requests ||
            rank->backend->upload(rank->device, memory->tally->requests, asked, sizeof asked, err));
}

static bool begin_shard(Rank *rank, Loader *loader, Error *err)
{
    return spend(rank, TIME_INPUT, err) && rank_feed_shard(rank, loader, err) &&
           spend(rank, TIME_COMPUTE, err);
}

static bool reduce_bucket(Rank *rank, const struct BucketPrograms *bucket, Error *err)
{
    Range part = {bucket->chunks.first * CHUNK, bucket->chunks.count * CHUNK};
    return rank->link->transport->reduce(rank->link, rank->blocks[BLOCK_SUM],
                                         rank->own_chunks.count * CHUNK, part, err);
}

/* In the rank's last shard, each bucket may set off for its owners as soon as it is complete. */
static bool compute_shard(Rank *rank, bool is_first, bool is_last, Error *err)
{
    bool sends = is_last && rank->link->transport->overlaps;
    for (int b = 0; b < rank->bucket_count; b++) {
        const struct BucketPrograms *bucket = &rank->buckets[b];
        if (!run(rank, &bucket->pass[rank->rung], err) ||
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
    Link *link = rank->link;
    int64_t measures = rank->job->model.measures;
    if (link->transport->overlaps)
        return spend_with_others(rank, TIME_COMMUNICATION, err) &&
               profiler_begin_reduction(rank->profiler, err) && link->transport->join(link, err) &&
               rank_sum_tally(rank, measures, err);
    return spend_with_others(rank, TIME_WAITING, err) && rank_sum_tally(rank, measures, err) &&
           spend_with_others(rank, TIME_COMMUNICATION, err) &&
           profiler_begin_reduction(rank->profiler, err) &&
           reduce_bucket(rank, &rank->buckets[0], err);
}

bool rank_gather_chunks(Rank *rank, void *vector, Range chunks, int64_t chunk_bytes, Error *err)
{
    Range part = {chunks.first * chunk_bytes, chunks.count * chunk_bytes};
    return !part.count || rank->link->transport->all_gather(
                              rank->link, vector, rank->own_chunks.count * chunk_bytes, part, err);
}

static bool share_squares(Rank *rank, const struct PhaseRoutine *phase, Error *err)
{
    return rank_gather_chunks(rank, phase->squares, blocks_all_chunks(rank->job),
                              phase->squares_per_chunk * (int64_t)sizeof(double), err);
}

/* Each weight travels in the type that graphs read it in. */
static bool share_weights(Rank *rank, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    return rank_gather_chunks(rank, memory->weights, blocks_wide_chunks(rank->job),
                              CHUNK * sizeof *memory->weights, err) &&
           rank_gather_chunks(rank, memory->working, blocks_narrow_chunks(rank->job),
                              CHUNK * sizeof *memory->working, err);
}

/* Each device adds up its own shards, and the transport carries sums and weights. */
static bool step_apart(Rank *rank, Loader *loader, Error *err)
{
    int64_t shards = job_shards(rank->job, rank->team->rank).count;
    for (int64_t i = 0; i < shards; i++)
        if (!begin_shard(rank, loader, err) || !compute_shard(rank, i == 0, i == shards - 1, err))
            return false;
    if (!sum_over_ranks(rank, err))
        return false;
    for (int i = 0; i < rank->phase_count; i++) {
        const struct PhaseRoutine *phase = &rank->phases[i];
        if (!spend(rank, TIME_UPDATE, err) || !run(rank, &phase->routine, err) ||
            !spend_with_others(rank, TIME_COMMUNICATION, err) ||
            !(phase->squares ? share_squares(rank, phase, err) : share_weights(rank, err)))
            return false;
    }
    return true;
}

static bool meet(Rank *rank, Error *err)
{
    return spend_with_others(rank, TIME_WAITING, err) && team_barrier(rank->team, err);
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
    const Routine *resolving = &rank->phases[0].routine;
    int64_t cut = offsetof(Tally, requests), end = tally_bytes(rank->job->model.measures);
    if (!upload_counts(rank, err))
        return false;
    if (rank->team->size == 1)
        return spend(rank, TIME_UPDATE, err) && run(rank, resolving, err);
    return spend(rank, TIME_WAITING, err) && sum_tally_part(rank, cut, end, err) &&
           spend(rank, TIME_COMMUNICATION, err) && run(rank, resolving, err) &&
           profiler_begin_reduction(rank->profiler, err) && sum_tally_part(rank, 0, cut, err);
}

/* A round is a shard for each device. What an owner writes, the others read where it is. */
static bool step_pooled(Rank *rank, Loader *loader, Error *err)
{
    int64_t shards = job_shards(rank->job, rank->team->rank).count;
    int64_t last = job_shards(rank->job, 0).count - 1;
    for (int64_t round = 0; round <= last; round++) {
        if (round < shards && (!begin_shard(rank, loader, err) ||
                               !run(rank, &rank->buckets[0].pass[rank->rung], err)))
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

bool rank_queue_step(Rank *rank, Loader *loader, int64_t step, unsigned requests, Error *err)
{
    /* Reading and logging a step's result counts towards the next update. */
    return begin_step(rank, step, requests, err) &&
           (blocks_are_pooled(rank->job) ? step_pooled : step_apart)(rank, loader, err) &&
           stopwatch_switch(rank->watch, TIME_UPDATE, step + 1, err) &&
           rank->backend->post(rank->device, (int)(step % MAIL_SLOTS), rank->memory.state,
                               sizeof(StepState), err);
}
