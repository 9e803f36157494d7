/* Opens a rank's device and compiles its programs. */
#include "train/rank.h"

#include "train/job/consistency.h"

static bool group_is_healthy(void *group, Error *err)
{
    return group_healthy(group, err);
}

static bool upload_buffer(Rank *rank, int buffer, const void *contents, Error *err)
{
    return rank->backend->upload(rank->device, rank->buffers[buffer], contents,
                                 buffer_bytes(rank->job, buffer, rank->training), err);
}

/* The nodes of one of `graphs`, and then `last` if given. */
static bool compile_nodes(ProfiledProgram *program, Rank *rank, Graph *const *graphs,
                          int length_bucket, Range nodes, const Call *last, Error *err)
{
    Profiler *profiler = graphs == rank->job->model.training ? rank->profiler : NULL;
    ScratchArena scratch = {0};
    Call *calls = ARENA_NEW(&scratch, Call, nodes.count + 1);
    int count = graph_calls(calls, graphs[length_bucket], nodes, rank->buffers);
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

/* The rank's own chunks, of the gradients of the first `micro_batches` ranks. */
static Addends shared_addends(const Rank *rank, int64_t micro_batches)
{
    int64_t stride = rank_scratch_stride(rank, REGION_ARENA) / (int64_t)sizeof(float);
    return (Addends){rank->own_chunks, micro_batches,
                     rank->memory.gradients - rank->group->rank * stride, stride,
                     rank->buffers[BUFFER_SUM]};
}

static Addends own_addends(const Rank *rank, Range chunks, int64_t micro_batches)
{
    return (Addends){chunks, micro_batches, rank->memory.gradients,
                     .sum = (int64_t *)rank->buffers[BUFFER_SUM] + chunks.first * CHUNK};
}

/* In shared memory, the update adds the step's last round of micro-batches itself. */
static Addends last_addends(const Rank *rank)
{
    if (!buffers_share_gradients(rank->job))
        return own_addends(rank, rank->own_chunks, 0);
    int64_t micro_batches = batch_micro_batches(&rank->job->recipe.batch);
    return shared_addends(rank, (micro_batches - 1) % rank->group->size + 1);
}

static bool prepare_accumulating(BucketPrograms *bucket, Rank *rank, Error *err)
{
    Addends addends = buffers_share_gradients(rank->job) ? shared_addends(rank, rank->group->size)
                                                         : own_addends(rank, bucket->chunks, 1);
    for (int first = 0; first < 2; first++) {
        Call call = update_accumulate_call(&rank->memory, &rank->job->model, addends, first);
        ProfiledProgram *program = first ? &bucket->start_sum : &bucket->add_to_sum;
        if (!profiled_program_compile(program, rank->profiler, rank->device, 0, &call, 1, err))
            return false;
    }
    return true;
}

static bool prepare_pass(Rank *rank, Error *err)
{
    const Model *model = &rank->job->model;
    GradientBucket buckets[MAX_BUCKETS];
    int most = rank->comm->transport->overlaps && rank->group->size > 1 ? MAX_BUCKETS : 1;
    rank->bucket_count =
        buckets_cut(buckets, model, rank->own_chunks.count * rank->group->size, most);
    Call step_stats = update_step_stats_call(&rank->memory, model->stat_count);
    for (int b = 0; b < rank->bucket_count; b++) {
        BucketPrograms *programs = &rank->gradient_buckets[b];
        programs->chunks = buckets[b].chunks;
        for (int length_bucket = 0; length_bucket < model->length_buckets.count; length_bucket++)
            if (!compile_nodes(&programs->forward_backward[length_bucket], rank, model->training,
                               length_bucket, buckets[b].nodes,
                               b == rank->bucket_count - 1 ? &step_stats : NULL, err))
                return false;
        if (rank->buffers[BUFFER_SUM] && !prepare_accumulating(programs, rank, err))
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

    UpdatePhase phases[MAX_PHASES];
    rank->phase_count = update_phases(phases, &job->optimizer, &rank->memory, last_addends(rank));
    for (int i = 0; i < rank->phase_count; i++) {
        rank->phases[i].squared_norms = phases[i].squared_norms;
        rank->phases[i].squared_norms_per_chunk = phases[i].squared_norms_per_chunk;
        if (!profiled_program_compile(&rank->phases[i].program, rank->profiler, rank->device, 0,
                                      phases[i].calls, phases[i].count, err))
            return false;
    }
    return true;
}

static bool prepare_training(Rank *rank, Error *err)
{
    if (!timer_new(&rank->timer, &rank->arena, rank->comm, rank->job->tracing, err))
        return false;
    ScratchArena scratch = {0};
    return prepare_pass(rank, err) && prepare_update(rank, &scratch, err);
}

bool rank_prepare(Rank *rank, Error *err)
{
    if (!rank_allocate(rank, err) || !prepare_evaluation(rank, err))
        return false;
    if (rank->training && !prepare_training(rank, err))
        return false;
    return !rank->backend->finish_compiling || rank->backend->finish_compiling(rank->device, err);
}

/* Different devices or builds round differently unless all are portable, so the result would depend
 * on the device count. */
static bool check_devices_alike(const Rank *rank, Error *err)
{
    const Device *own = rank->device;
    Device first = *own;
    bool is_portable = job_is_portable(rank->job, own);
    bool first_is_portable = is_portable;
    if (!group_broadcast(rank->group, &first_is_portable, sizeof first_is_portable, err) ||
        !group_broadcast(rank->group, first.model, sizeof first.model, err) ||
        !group_broadcast(rank->group, first.libraries, sizeof first.libraries, err))
        return false;
    if (is_portable && first_is_portable)
        return true;
    if (is_portable != first_is_portable || strcmp(own->model, first.model) != 0 ||
        strcmp(own->libraries, first.libraries) != 0)
        return refuse(err,
                      "rank %d has %s%s%s, but rank 0 has %s%s%s, and they would round "
                      "differently; choose devices of one kind",
                      rank->group->rank, own->model, *own->libraries ? " with " : "",
                      own->libraries, first.model, *first.libraries ? " with " : "",
                      first.libraries);
    return !rank->job->group || consistency_check_build(rank->job, err);
}

/* Identical devices should choose the same kernels, but only cuBLAS's and cuDNN's heuristics see to
 * that. */
static bool check_algorithms_alike(const Rank *rank, Error *err)
{
    const Device *own = rank->device;
    Device first = *own;
    if (!group_broadcast(rank->group, &first.algorithms, sizeof first.algorithms, err) ||
        !group_broadcast(rank->group, first.engines, sizeof first.engines, err))
        return false;
    if (own->algorithms != first.algorithms)
        return fail(err,
                    "the libraries chose other kernels on rank %d (engines [%s]) than on rank 0 "
                    "(engines [%s]), and they would round differently; give all ranks the same "
                    "CUDA, cuBLAS and cuDNN variables, or use one device",
                    rank->group->rank, own->engines, first.engines);
    return true;
}

bool rank_open(Rank *rank, const Job *job, ProcessGroup *group, bool training, Error *err)
{
    const Placement *placement = &job->placement;
    int64_t slice = buffers_slice_chunks(job);
    *rank = (Rank){job, group, placement->backend, .training = training,
                   .own_chunks = {group->rank * slice, slice}};
    group_heartbeat(group, ACTIVITY_WATCHDOG_OFF);
    if (job->profiling && !profiler_new(&rank->profiler, &rank->arena, job, group, err))
        return false;
    Device *device;
    if (!placement_open_device(&device, placement, group, err))
        return false;
    rank->device = device;
    device->watchdog = (Watchdog){group_is_healthy, group};
    device->warn = job->warn;

    if (!check_devices_alike(rank, err) ||
        !comm_open(&rank->comm, placement->transport, group, device, err))
        return false;
    group_heartbeat(group, ACTIVITY_WATCHDOG_OFF);
    /* Allocating on one GPU can wait for a collective on another, so all allocate first. */
    return rank_prepare(rank, err) && check_algorithms_alike(rank, err) &&
           group_barrier(group, err);
}

void rank_close(Rank *rank, bool failed)
{
    if (rank->comm)
        rank->comm->transport->close(rank->comm, failed);
    if (rank->device)
        rank->backend->close(rank->device);
    arena_free(&rank->arena);
}
