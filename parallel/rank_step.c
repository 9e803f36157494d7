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

static bool run(Rank *rank, Program *program, Error *err)
{
    return rank->backend->run(rank->device, program, err);
}

bool rank_upload_shard(Rank *rank, const void *batch, Error *err)
{
    const BatchLayout *layout = &rank->job->model.batch;
    const ShardPlace *place = (const void *)((const char *)batch + layout->offset[BATCH_PLACE]);
    rank->counts.damaged += place->damaged;
    rank->counts.tokens += place->tokens;
    rank->rung = (int)place->rung;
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

static bool begin_step(Rank *rank, int64_t step, unsigned requests, Error *err)
{
    const UpdateMemory *memory = &rank->memory;
    double rate = schedule_rate(&rank->job->schedule, step);
    int64_t asked[REQUEST_KINDS];
    for (int i = 0; i < REQUEST_KINDS; i++)
        asked[i] = requests >> i & 1;
    team_note(rank->team, ACTIVITY_STEP);
    return rank->backend->upload(rank->device, &memory->state->learning_rate, &rate, sizeof rate,
                                 err) &&
           rank_clear_tally(rank, rank->job->model.measures, err) &&
           (!requests ||
            rank->backend->upload(rank->device, memory->tally->requests, asked, sizeof asked, err));
}

/* In the rank's last shard, each bucket sets off for its owners as soon as it is complete. */
static bool compute_shard(Rank *rank, bool is_first, bool is_last, Error *err)
{
    for (int b = 0; b < rank->bucket_count; b++) {
        const struct BucketPrograms *bucket = &rank->buckets[b];
        Range part = {bucket->chunks.first * CHUNK, bucket->chunks.count * CHUNK};
        if (!run(rank, bucket->pass[rank->rung], err) ||
            !run(rank, bucket->accumulate[is_first], err) ||
            (is_last && !rank->link->transport->reduce(rank->link, rank->memory.sum,
                                                       rank->own_chunks.count * CHUNK, part, err)))
            return false;
    }
    return true;
}

static bool update(Rank *rank, Error *err)
{
    Link *link = rank->link;
    const Transport *transport = link->transport;
    size_t chunks = rank->own_chunks.count;
    if ((transport->overlaps && !transport->join(link, err)) ||
        !rank_sum_tally(rank, rank->job->model.measures, err))
        return false;
    for (int i = 0; i < rank->phase_count; i++) {
        size_t squares_bytes = chunks * rank->phases[i].squares_per_chunk * sizeof(double);
        if (!run(rank, rank->phases[i].program, err) ||
            (squares_bytes &&
             !transport->all_gather(link, rank->memory.squares, squares_bytes, err)))
            return false;
    }
    return transport->all_gather(link, rank->memory.weights, chunks * CHUNK * sizeof(float), err);
}

bool rank_queue_step(Rank *rank, Loader *loader, int64_t step, unsigned requests, Error *err)
{
    if (!begin_step(rank, step, requests, err))
        return false;
    int64_t shards = job_shards(rank->job, rank->team->rank).count;
    for (int64_t i = 0; i < shards; i++)
        if (!rank_feed_shard(rank, loader, err) ||
            !compute_shard(rank, i == 0, i == shards - 1, err))
            return false;
    return update(rank, err) && rank->backend->post(rank->device, (int)(step % MAIL_SLOTS),
                                                    rank->memory.state, sizeof(StepState), err);
}
