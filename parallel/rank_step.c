/* A training step, as each rank performs it. */
#include "parallel/rank.h"

bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err)
{
    const Job *job = rank->job;
    int devices = rank->team->host_size;
    int64_t workers = job->recipe.data.workers;
    if (workers == SETTING_WORD)
        workers = loader_auto_workers(job->dataset, devices,
                                      (int)larger(job->placement.host_cores - devices, 0));
    plan.workers = (int)range_part(workers, devices, rank->team->host_rank).count;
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

bool rank_sum_tally(Rank *rank, int64_t measures, Error *err)
{
    Counts counts = rank->counts;
    return ((!counts.damaged && !counts.tokens) ||
            rank->backend->upload(rank->device, &rank->memory.tally->counts, &counts, sizeof counts,
                                  err)) &&
           rank->link->transport->all_reduce(rank->link, (int64_t *)rank->memory.tally,
                                             tally_bytes(measures) / (int64_t)sizeof(int64_t), err);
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

static bool reduce_bucket(Rank *rank, const struct BucketPrograms *bucket, Error *err)
{
    Range part = {bucket->chunks.first * CHUNK, bucket->chunks.count * CHUNK};
    return rank->link->transport->reduce(rank->link, rank->memory.sum,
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

static bool share_squares(Rank *rank, int per_chunk, Error *err)
{
    return spend_with_others(rank, TIME_COMMUNICATION, err) &&
           rank_gather_chunks(rank, rank->memory.squares, blocks_all_chunks(rank->job),
                              per_chunk * (int64_t)sizeof(double), err) &&
           spend_with_others(rank, TIME_UPDATE, err);
}

/* Each weight travels in the type that graphs read it in. */
static bool share_weights(Rank *rank, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    return spend_with_others(rank, TIME_COMMUNICATION, err) &&
           rank_gather_chunks(rank, memory->weights, blocks_wide_chunks(rank->job),
                              CHUNK * sizeof *memory->weights, err) &&
           rank_gather_chunks(rank, memory->working, blocks_narrow_chunks(rank->job),
                              CHUNK * sizeof *memory->working, err) &&
           spend_with_others(rank, TIME_UPDATE, err);
}

static bool update(Rank *rank, Error *err)
{
    if (!spend(rank, TIME_UPDATE, err))
        return false;
    for (int i = 0; i < rank->phase_count; i++) {
        int squares = rank->phases[i].squares_per_chunk;
        if (!run(rank, &rank->phases[i].routine, err) ||
            (squares && !share_squares(rank, squares, err)))
            return false;
    }
    return share_weights(rank, err);
}

bool rank_queue_step(Rank *rank, Loader *loader, int64_t step, unsigned requests, Error *err)
{
    if (!begin_step(rank, step, requests, err))
        return false;
    int64_t shards = job_shards(rank->job, rank->team->rank).count;
    for (int64_t i = 0; i < shards; i++)
        if (!spend(rank, TIME_INPUT, err) || !rank_feed_shard(rank, loader, err) ||
            !spend(rank, TIME_COMPUTE, err) || !compute_shard(rank, i == 0, i == shards - 1, err))
            return false;
    /* Reading and logging a step's result counts towards the next update. */
    return sum_over_ranks(rank, err) && update(rank, err) &&
           stopwatch_switch(rank->watch, TIME_UPDATE, step + 1, err) &&
           rank->backend->post(rank->device, (int)(step % MAIL_SLOTS), rank->memory.state,
                               sizeof(StepState), err);
}
