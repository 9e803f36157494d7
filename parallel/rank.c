/* Setting a rank up. */
#include "parallel/rank.h"

static bool team_is_healthy(void *team, Error *err)
{
    return team_healthy(team, err);
}

static bool upload_block(Rank *rank, int block, const void *contents, Error *err)
{
    return rank->backend->upload(rank->device, rank->blocks[block], contents,
                                 block_bytes(rank->job, block, rank->training), err);
}

/* The nodes of one of `graphs`, and then `last` if given. */
static bool compile_nodes(Routine *routine, Rank *rank, Graph *const *graphs, int rung, Range nodes,
                          const Call *last, Error *err)
{
    Profiler *profiler = graphs == rank->job->model.training ? rank->profiler : NULL;
    Arena scratch = {0};
    Call *calls = ARENA_NEW(&scratch, Call, nodes.count + 1);
    int count = graph_calls(calls, graphs[rung], nodes, rank->blocks);
    if (last)
        calls[count++] = *last;
    bool compiled = routine_compile(routine, profiler, rank->device, rung, calls, count, err);
    arena_free(&scratch);
    return compiled;
}

static bool prepare_evaluation(Rank *rank, Error *err)
{
    const Model *model = &rank->job->model;
    Call tally = update_tally_call(&rank->memory, model->scores);
    for (int rung = 0; rung < model->ladder.count; rung++) {
        Range nodes = {0, model->evaluation[rung]->node_count};
        if (!compile_nodes(&rank->evaluation[rung], rank, model->evaluation, rung, nodes,
                           rank->job->predicting ? NULL : &tally, err))
            return false;
    }
    return !model->constants || upload_block(rank, REGION_CONSTANTS, model->constants, err);
}

/* The rank's own chunks, of the gradients of the first `shards` ranks. */
static Addends pooled_addends(const Rank *rank, int64_t shards)
{
    int64_t stride = rank_passing_stride(rank, REGION_ARENA) / (int64_t)sizeof(float);
    return (Addends){rank->own_chunks, shards, rank->memory.gradients - rank->team->rank * stride,
                     stride, rank->blocks[BLOCK_SUM]};
}

static Addends lone_addends(const Rank *rank, Range chunks, int64_t shards)
{
    return (Addends){chunks, shards, rank->memory.gradients,
                     .sum = (int64_t *)rank->blocks[BLOCK_SUM] + chunks.first * CHUNK};
}

/* In a pool, the update adds the step's last round of shards itself. */
static Addends last_addends(const Rank *rank)
{
    if (!blocks_are_pooled(rank->job))
        return lone_addends(rank, rank->own_chunks, 0);
    int64_t shards = batch_shards(&rank->job->recipe.batch);
    return pooled_addends(rank, (shards - 1) % rank->team->size + 1);
}

static bool prepare_accumulating(struct BucketPrograms *bucket, Rank *rank, Error *err)
{
    Addends addends = blocks_are_pooled(rank->job) ? pooled_addends(rank, rank->team->size)
                                                   : lone_addends(rank, bucket->chunks, 1);
    for (int first = 0; first < 2; first++) {
        Call call = update_accumulate_call(&rank->memory, &rank->job->model, addends, first);
        if (!routine_compile(&bucket->accumulate[first], rank->profiler, rank->device, 0, &call, 1,
                             err))
            return false;
    }
    return true;
}

static bool prepare_pass(Rank *rank, Error *err)
{
    const Model *model = &rank->job->model;
    Bucket buckets[MAX_BUCKETS];
    int most = rank->link->transport->overlaps && rank->team->size > 1 ? MAX_BUCKETS : 1;
    rank->bucket_count =
        buckets_cut(buckets, model, rank->own_chunks.count * rank->team->size, most);
    Call tally = update_tally_call(&rank->memory, model->measures);
    for (int b = 0; b < rank->bucket_count; b++) {
        struct BucketPrograms *programs = &rank->buckets[b];
        programs->chunks = buckets[b].chunks;
        for (int rung = 0; rung < model->ladder.count; rung++)
            if (!compile_nodes(&programs->pass[rung], rank, model->training, rung, buckets[b].nodes,
                               b == rank->bucket_count - 1 ? &tally : NULL, err))
                return false;
        if (rank->blocks[BLOCK_SUM] && !prepare_accumulating(programs, rank, err))
            return false;
    }
    return true;
}

static bool prepare_update(Rank *rank, Arena *scratch, Error *err)
{
    const Job *job = rank->job;
    void *contents[BLOCK_COUNT] = {0};
    for (int block = BLOCK_LENGTHS; block <= BLOCK_TRUST; block++)
        contents[block] = arena_allocate(scratch, block_bytes(job, block, true));
    UpdateTables tables = rank_tables_in(contents);
    optimizer_fill_tables(&tables, &job->optimizer);
    for (int block = BLOCK_LENGTHS; block <= BLOCK_TRUST; block++)
        if (rank->blocks[block] && !upload_block(rank, block, contents[block], err))
            return false;

    Phase phases[MAX_PHASES];
    rank->phase_count = update_phases(phases, &job->optimizer, &rank->memory, last_addends(rank));
    for (int i = 0; i < rank->phase_count; i++) {
        rank->phases[i].squares = phases[i].squares;
        rank->phases[i].squares_per_chunk = phases[i].squares_per_chunk;
        if (!routine_compile(&rank->phases[i].routine, rank->profiler, rank->device, 0,
                             phases[i].calls, phases[i].count, err))
            return false;
    }
    return true;
}

bool rank_prepare(Rank *rank, Error *err)
{
    Arena scratch = {0};
    bool prepared =
        rank_allocate(rank, err) && prepare_evaluation(rank, err) &&
        (!rank->training ||
         (stopwatch_new(&rank->watch, &rank->arena, rank->link, rank->job->tracing, err) &&
          prepare_pass(rank, err) && prepare_update(rank, &scratch, err))) &&
        (!rank->backend->finish_compiling || rank->backend->finish_compiling(rank->device, err));
    arena_free(&scratch);
    return prepared;
}

/* Unlike devices round differently, and then the result would depend on who got which shard. */
static bool check_devices_alike(const Rank *rank, Error *err)
{
    const Device *own = rank->device;
    Device first = *own;
    if (!team_broadcast(rank->team, first.model, sizeof first.model, err) ||
        !team_broadcast(rank->team, first.libraries, sizeof first.libraries, err))
        return false;
    if (strcmp(own->model, first.model) != 0 || strcmp(own->libraries, first.libraries) != 0)
        return refuse(err,
                      "rank %d has %s with %s, but rank 0 has %s with %s, and they would round "
                      "differently; choose devices of one kind",
                      rank->team->rank, own->model, own->libraries, first.model, first.libraries);
    return true;
}

/* Like devices should choose alike, but only their libraries' heuristics see to that. */
static bool check_algorithms_alike(const Rank *rank, Error *err)
{
    const Device *own = rank->device;
    Device first = *own;
    if (!team_broadcast(rank->team, &first.algorithms, sizeof first.algorithms, err) ||
        !team_broadcast(rank->team, first.engines, sizeof first.engines, err))
        return false;
    if (own->algorithms != first.algorithms)
        return fail(err,
                    "the libraries chose other kernels on rank %d (engines [%s]) than on rank 0 "
                    "(engines [%s]), and they would round differently; give all ranks the same "
                    "CUDA, cuBLAS and cuDNN variables, or use one device",
                    rank->team->rank, own->engines, first.engines);
    return true;
}

bool rank_open(Rank *rank, const Job *job, Team *team, bool training, Error *err)
{
    const Placement *placement = &job->placement;
    int64_t slice = blocks_slice_chunks(job);
    *rank = (Rank){job, team, placement->backend, .training = training,
                   .own_chunks = {team->rank * slice, slice}};
    team_note(team, ACTIVITY_EXCUSED);
    if (job->profiling && !profiler_new(&rank->profiler, &rank->arena, job, team, err))
        return false;
    Device *device;
    if (!rank->backend->open(&device, placement_ordinal(placement, team), err))
        return false;
    rank->device = device;
    device->watch = (Watch){team_is_healthy, team};
    device->warn = job->warn;

    if (!check_devices_alike(rank, err) ||
        !link_open(&rank->link, placement->transport, team, device, err))
        return false;
    team_note(team, ACTIVITY_EXCUSED);
    /* Allocating on one GPU can wait for a collective on another, so all allocate first. */
    return rank_prepare(rank, err) && check_algorithms_alike(rank, err) && team_barrier(team, err);
}

void rank_close(Rank *rank, bool failed)
{
    if (rank->link)
        rank->link->transport->close(rank->link, failed);
    if (rank->device)
        rank->backend->close(rank->device);
    arena_free(&rank->arena);
}
