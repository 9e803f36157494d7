/* The memory check of the host. A GPU refuses an allocation that is too large, but Linux grants it
 * and kills the process later, so all is added up beforehand. */
#include "base/os/system.h"
#include "data/loader.h"
#include "train/buffers.h"
#include "train/job/memory_check.h"

enum {
    PROGRAM_BYTES = 24 << 20, /* the code of the program and its libraries */
    RANK_BYTES = 16 << 20,    /* compiled kernels, stacks, and buffers rounded up to huge pages */
    THREAD_BYTES = 4 << 20,   /* the usual scratch of each further thread of a CPU device */
    /* Advice leaves an eighth free: a limit on addresses also counts what is never touched. */
    HOST_PARTS = 8,
};

static bool compile_graph(Device *device, const Graph *graph, Error *err)
{
    static char nowhere; /* a tensor without an address counts as absent */
    void *regions[REGION_COUNT];
    for (int i = 0; i < REGION_COUNT; i++)
        regions[i] = &nowhere;
    ScratchArena arena = {0};
    Call *calls = ARENA_NEW(&arena, Call, graph->node_count);
    int count = graph_calls(calls, graph, (Range){0, graph->node_count}, regions);
    Program *program;
    return device->backend->compile(&program, device, calls, count, err);
}

static int64_t usual_thread_bytes(const Job *job)
{
    return (int64_t)(job->placement.threads - 1) * THREAD_BYTES;
}

/* Only the kernels know their scratch, so the largest graphs are compiled. What fails here fails
 * the run too, which then says why. */
static int64_t scratch_bytes(const Job *job)
{
    const Backend *backend = job->placement.backend;
    int top = job->model.length_buckets.count - 1;
    Device *device;
    Error ignored;
    if (!backend->uses_host_memory || !backend->open(&device, 0, &ignored))
        return 0;
    DeviceMemory memory = {0};
    bool known = backend->set_threads(device, job->placement.threads, &ignored) &&
                 (job->evaluating || compile_graph(device, job->model.training[top], &ignored)) &&
                 compile_graph(device, job->model.evaluation[top], &ignored) &&
                 backend->memory(&memory, device, &ignored);
    backend->close(device);
    int64_t unplanned = memory.total - memory.free - usual_thread_bytes(job);
    return known ? job->placement.host_devices * larger(0, unplanned) : 0;
}

/* Rank 0 holds all of a split's, and the others their own part. */
static int64_t kept_prediction_bytes(const Job *job)
{
    Predictions kept = job_predictions(job, job->evaluating ? job->evaluating->split : SPLIT_VALID);
    return predictions_bytes(&kept) * (job->placement.host_devices > 1 ? 2 : 1);
}

int64_t memory_planned_bytes(const Job *job)
{
    int64_t devices = job->placement.host_devices;
    /* Validation has loaders of its own, beside those that train. */
    int64_t splits = !job->evaluating && dataset_info(job->dataset)->samples[SPLIT_VALID] ? 2 : 1;
    int64_t loaders = splits * loader_bytes(job->dataset, job->recipe.batch.micro, devices,
                                            job_host_workers(job));
    int64_t rank_bytes = RANK_BYTES + usual_thread_bytes(job);
    return buffers_host_bytes(job, !job->evaluating) + loaders + kept_prediction_bytes(job) +
           PROGRAM_BYTES + devices * rank_bytes + job->held_bytes;
}

int64_t memory_host_bytes(const Job *job)
{
    int64_t planned = memory_planned_bytes(job);
    return planned > system_memory_bytes() ? planned : planned + scratch_bytes(job);
}

/* Scratch is a few tensors' worth, so such a job need not be compiled. */
static bool is_far_from_limit(const Job *job)
{
    return memory_planned_bytes(job) <= system_memory_bytes() / HOST_PARTS;
}

bool memory_host_has_room(const Job *job)
{
    int64_t memory = system_memory_bytes();
    return is_far_from_limit(job) || memory_host_bytes(job) <= memory - memory / HOST_PARTS;
}

bool memory_check_host(const Job *job, Error *err)
{
    int64_t memory = system_memory_bytes();
    if (is_far_from_limit(job))
        return true;
    int64_t needed = memory_host_bytes(job);
    if (needed <= memory)
        return true;
    error_set(err, ERROR_INPUT, "the run needs %s of memory, and this machine gives it %s",
              bytes_text(needed).text, bytes_text(memory).text);
    memory_advise_host(job, err);
    return false;
}

static bool fits_host(int64_t *bytes, MemoryBudget *budget, const Job *variant)
{
    if (memory_planned_bytes(variant) > budget->room)
        return false;
    *bytes = memory_host_bytes(variant);
    return *bytes <= budget->room;
}

void memory_advise_host(const Job *job, Error *err)
{
    /* A job that failed although its plan fits needs more beside the plan than was thought. */
    int64_t room = smaller(system_memory_bytes(), memory_host_bytes(job));
    MemoryBudget budget = {job, !job->evaluating, room - room / HOST_PARTS, fits_host};
    memory_advise(&budget, err);
}
