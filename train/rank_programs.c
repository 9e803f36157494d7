/* Compiles a rank's programs. */
#include "train/rank.h"

#include <assert.h>

static bool upload_buffer(Rank *rank, int buffer, const void *contents, Error *err)
{
    return rank->backend->upload(rank->device, rank->buffers[buffer], contents,
                                 buffer_bytes(rank->job, buffer, rank->training), err);
}

bool rank_compile(ProfiledProgram *program, Rank *rank, const Call *calls, int count, Error *err)
{
    return profiled_program_compile(program, rank->profiler, rank->device, 0, calls, count, err);
}

/* The nodes of one of `graphs`, and then `last` if given, for the stream in use. */
static bool compile_nodes(ProfiledProgram *program, Rank *rank, Graph *const *graphs,
                          int length_bucket, Range nodes, const Call *last, Error *err)
{
    Profiler *profiler = graphs == rank->job->model.training ? rank->profiler : NULL;
    void *regions[REGION_COUNT];
    for (int region = 0; region < REGION_COUNT; region++)
        regions[region] = rank_stream_buffer(rank, rank->stream, region);
    ScratchArena scratch = {0};
    Call *calls = ARENA_NEW(&scratch, Call, nodes.count + 1);
    int count = graph_calls(calls, graphs[length_bucket], nodes, regions);
    if (last)
        calls[count++] = *last;
    return profiled_program_compile(program, profiler, rank->device, length_bucket, calls, count,
                                    err);
}

static bool prepare_evaluation(Rank *rank, Error *err)
{
    const Model *model = &rank->job->model;
    Call step_stats = update_step_stats_call(&rank->memory, model->eval_outputs);
    for (int length_bucket = 0; length_bucket < model->length_buckets.count; length_bucket++) {
        Range nodes = {0, model->evaluation[length_bucket]->node_count};
        if (!compile_nodes(&rank->evaluation[length_bucket], rank, model->evaluation, length_bucket,
                           nodes, rank->job->predicting ? NULL : &step_stats, err))
            return false;
    }
    return !model->constants || upload_buffer(rank, REGION_CONSTANTS, model->constants, err);
}

static bool compile_stage(StagePrograms *programs, Rank *rank, bool is_last, Error *err)
{
    const Model *model = &rank->job->model;
    int streams = job_streams(rank->job);
    programs->forward_backward =
        arena_allocate(&rank->arena, streams * sizeof *programs->forward_backward);
    for (int stream = 0; stream < streams; stream++) {
        rank_use_stream(rank, stream);
        UpdateMemory memory = rank->memory;
        memory.stats = rank_stream_buffer(rank, stream, REGION_STATS);
        Call step_stats = update_step_stats_call(&memory, model->stat_count);
        for (int length_bucket = 0; length_bucket < model->length_buckets.count; length_bucket++)
            if (!compile_nodes(&programs->forward_backward[stream][length_bucket], rank,
                               model->training, length_bucket, programs->stage.nodes,
                               is_last ? &step_stats : NULL, err))
                return false;
    }
    rank_use_stream(rank, MAIN_STREAM);
    return true;
}

static bool prepare_pass(Rank *rank, Error *err)
{
    const Graph *graph = rank->job->model.training[0];
    /* One cut serves all length buckets, whose graphs differ only in their shapes. */
    for (int i = 1; i < rank->job->model.length_buckets.count; i++)
        assert(rank->job->model.training[i]->node_count == graph->node_count);
    Range all = {0, rank->buckets.count};
    Stage stages[MAX_STAGES] = {{{0, graph->node_count}, all, all}};
    rank->stage_count = rank_overlaps(rank) ? buckets_cut_graph(stages, &rank->buckets, graph) : 1;
    for (int i = 0; i < rank->stage_count; i++) {
        rank->stages[i].stage = stages[i];
        if (!compile_stage(&rank->stages[i], rank, i == rank->stage_count - 1, err))
            return false;
    }
    return true;
}

static bool prepare_update(Rank *rank, Arena *scratch, Error *err)
{
    const Job *job = rank->job;
    void *contents[BUFFER_COUNT] = {0};
    for (int buffer = BUFFER_CHUNK_LENGTHS; buffer <= BUFFER_TRUST; buffer++)
        contents[buffer] = arena_allocate(scratch, buffer_bytes(job, buffer, true));
    UpdateTables tables = rank_tables_in(contents);
    optimizer_fill_tables(&tables, &job->optimizer);
    for (int buffer = BUFFER_CHUNK_LENGTHS; buffer <= BUFFER_TRUST; buffer++)
        if (rank->buffers[buffer] && !upload_buffer(rank, buffer, contents[buffer], err))
            return false;

    Addends slices[MAX_BUCKETS];
    for (int b = 0; b < rank->buckets.count; b++)
        slices[b] = rank_last_addends(rank, b);
    UpdatePhase phases[MAX_PHASES];
    rank->phase_count =
        update_phases(phases, &job->optimizer, &rank->memory, slices, rank->buckets.count);
    for (int i = 0; i < rank->phase_count; i++) {
        rank->phases[i].squared_norms = phases[i].squared_norms;
        rank->phases[i].squared_norms_per_chunk = phases[i].squared_norms_per_chunk;
        if (!rank_compile(&rank->phases[i].program, rank, phases[i].calls, phases[i].count, err))
            return false;
    }
    if (!job->optimizer.has_ema)
        return true;
    Call swap[MAX_SWAP_CALLS];
    int count =
        update_swap_calls(swap, &job->optimizer, &rank->memory, slices, rank->buckets.count);
    return profiled_program_compile(&rank->swap_average, NULL, rank->device, 0, swap, count, err);
}

/* A profile times each call, so there the collectives take their turn on the main stream. */
static bool open_streams(Rank *rank, Error *err)
{
    const Job *job = rank->job;
    int streams = job_streams(job);
    bool sends_from_gpu = !rank->backend->uses_host_memory && !buffers_share_gradients(job);
    if (sends_from_gpu && !job->profiling)
        rank->sum_stream = streams++;
    return streams == 1 || rank->backend->open_streams(rank->device, streams, err);
}

static bool prepare_training(Rank *rank, Error *err)
{
    if (!timer_new(&rank->timer, &rank->arena, rank->comm, rank->job->tracing, err))
        return false;
    if (!open_streams(rank, err) || !prepare_pass(rank, err))
        return false;
    ScratchArena scratch = {0};
    return rank_prepare_buckets(rank, err) && prepare_update(rank, &scratch, err);
}

/* Text has a program for each length bucket on each stream, and a short job never runs most. */
static bool skips_buckets(const Rank *rank)
{
    enum { RUNS_FOR_EACH = 20 };
    const Job *job = rank->job;
    int64_t buckets = job->model.length_buckets.count;
    int64_t rounds = rank->training ? job->timeline.steps * job_rounds(job) : 0;
    return job->placement.devices == 1 && !job->profiling && buckets > 1 &&
           rounds < RUNS_FOR_EACH * buckets;
}

bool rank_prepare(Rank *rank, Error *err)
{
    if (rank->training)
        rank->buckets = buffers_buckets(rank->job);
    if (!rank_allocate(rank, err) || !prepare_evaluation(rank, err))
        return false;
    if (rank->training && !prepare_training(rank, err))
        return false;
    return !rank->backend->finish_compiling ||
           rank->backend->finish_compiling(rank->device, skips_buckets(rank), err);
}
