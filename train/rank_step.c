/* The parts that training steps (train/loop.c) and evaluation are made of. */
#include "train/rank.h"

bool rank_new_loader(Loader **loader, const Rank *rank, LoaderPlan plan, Error *err)
{
    const Job *job = rank->job;
    plan.workers =
        (int)range_part(job_host_workers(job), rank->group->local_size, rank->group->local_rank)
            .count;
    plan.seed = job->recipe.seed;
    plan.global_batch = job->recipe.batch.global;
    plan.micro_batch_size = job->recipe.batch.micro;
    return loader_new(loader, job->dataset, plan, err);
}

bool rank_run(Rank *rank, const ProfiledProgram *program, Error *err)
{
    return profiled_program_run(program, rank->profiler, rank->device, err);
}

bool rank_upload_micro_batch(Rank *rank, const void *batch, Error *err)
{
    const BatchLayout *layout = &rank->job->model.batch;
    const MicroBatchHeader *place = batch;
    rank->counts.damaged += place->damaged;
    rank->counts.tokens += place->tokens;
    rank->length_bucket = (int)place->length_bucket;
    profiler_see_micro_batch(rank->profiler, batch);
    /* The arena holds nothing between micro-batches, so a read of what is left there is a fault. */
    if (rank->device->poisons &&
        !rank->backend->poison(rank->device, rank_stream_buffer(rank, rank->stream, REGION_ARENA),
                               buffer_stream_bytes(rank->job, REGION_ARENA, rank->training), err))
        return false;
    return rank->backend->upload(rank->device, rank_stream_buffer(rank, rank->stream, REGION_BATCH),
                                 batch, layout->bytes, err);
}

bool rank_feed_micro_batch(Rank *rank, Loader *loader, Error *err)
{
    const void *batch;
    group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
    if (!loader_next(&batch, loader, err))
        return false;
    group_heartbeat(rank->group, ACTIVITY_WORKING);
    return rank_upload_micro_batch(rank, batch, err);
}

bool rank_clear_step_stats(Rank *rank, int64_t stat_count, Error *err)
{
    rank->counts = (Counts){0};
    return rank->backend->zero(rank->device, rank->memory.step_stats, step_stats_bytes(stat_count),
                               err);
}

bool rank_all_reduce_stats(Rank *rank, int64_t first, int64_t end, Error *err)
{
    int64_t *values = (int64_t *)((char *)rank->memory.step_stats + first);
    return rank->comm->transport->all_reduce(rank->comm, values,
                                             (end - first) / type_bytes(TYPE_I64), err);
}

bool rank_upload_counts(Rank *rank, Error *err)
{
    Counts counts = rank->counts;
    return (!counts.damaged && !counts.tokens) ||
           rank->backend->upload(rank->device, &rank->memory.step_stats->counts, &counts,
                                 sizeof counts, err);
}

bool rank_sum_step_stats(Rank *rank, int64_t stat_count, Error *err)
{
    return rank_upload_counts(rank, err) &&
           rank_all_reduce_stats(rank, 0, step_stats_bytes(stat_count), err);
}

bool rank_time(Rank *rank, TimeUse use, Error *err)
{
    return timer_switch(rank->timer, use, rank->step, err);
}

bool rank_time_parallel(Rank *rank, TimeUse use, Error *err)
{
    return rank->group->size == 1 || rank_time(rank, use, err);
}

bool rank_gather_bucket(Rank *rank, int bucket, void *first, DataType type, Error *err)
{
    int64_t slice_bytes = rank_slice(rank, bucket).count * CHUNK * type_bytes(type);
    return rank->comm->transport->all_gather(rank->comm, first, slice_bytes, err);
}
