/* The memory check of a GPU. Only the libraries know the workspace that they
 * want, so a variant whose plan fits is then really set up there. */
#include "train/job/memory_check.h"
#include "train/rank.h"

/* A 32nd of the memory is left for what comes in the first step, such as NCCL's buffers. */
enum { DEVICE_PARTS = 32 };

#define USUAL_WORKSPACE_BYTES (INT64_C(512) << 20)

typedef struct DeviceBudget {
    MemoryBudget budget;
    const Rank *rank;
    int64_t reserve;
} DeviceBudget;

int64_t memory_device_bytes(const Job *job, bool training)
{
    const Model *model = &job->model;
    int64_t calls = 0;
    for (int length_bucket = 0; length_bucket < model->length_buckets.count; length_bucket++)
        calls +=
            model->evaluation[length_bucket]->node_count +
            (training ? (int64_t)job_streams(job) * model->training[length_bucket]->node_count : 0);
    return buffers_bytes(job, training) + calls * job->placement.call_bytes;
}

/* Half is left for other programs, and for workspaces that are larger than usual. */
bool memory_device_has_room(const Job *job)
{
    const Placement *placement = &job->placement;
    int64_t bytes = memory_device_bytes(job, true) + job_streams(job) * USUAL_WORKSPACE_BYTES;
    return (placement->shares_devices ? placement->devices : 1) * bytes <=
           placement->device_bytes / 2;
}

static bool fits_by_plan(int64_t *bytes, MemoryBudget *budget, const Job *variant)
{
    *bytes = memory_device_bytes(variant, budget->training);
    return *bytes <= budget->room;
}

static bool allocate_alone(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    return comm->device->backend->allocate(memory, comm->device, bytes, err);
}

static bool fits_by_trial(int64_t *bytes, MemoryBudget *budget, const Job *variant)
{
    const DeviceBudget *self = (DeviceBudget *)budget;
    const Rank *rank = self->rank;
    const Backend *backend = rank->backend;
    Error err;
    Device *device;
    /* Once another rank has failed, its message is the one that is shown. */
    if (!fits_by_plan(bytes, budget, variant) || !group_healthy(rank->group, &err) ||
        !backend->open(&device, placement_ordinal(&variant->placement, rank->group), &err))
        return false;
    Transport alone = {.allocate = allocate_alone};
    Communicator comm = {.transport = &alone, .group = rank->group, .device = device};
    Rank trial = {variant, rank->group, backend, device, &comm, .training = rank->training};
    DeviceMemory left = {0};
    bool fits = rank_prepare(&trial, &err) && backend->memory(&left, device, &err) &&
                left.free >= self->reserve;
    backend->close(device);
    arena_free(&trial.arena);
    *bytes = budget->room + self->reserve - left.free;
    return fits;
}

/* Once collectives may be waiting, freeing would hang. The job then keeps its workspace, which
 * stands in for that of any smaller one. */
static void explain_device(Rank *rank, bool started, Error *err)
{
    const Job *job = rank->job;
    const Backend *backend = rank->backend;
    DeviceMemory memory;
    Error ignored;
    if ((!started && !backend->free_all(rank->device, &ignored)) ||
        !backend->memory(&memory, rank->device, &ignored))
        return;
    int64_t planned = memory_device_bytes(job, rank->training);
    const char *noun = backend->device_noun;
    error_append(err, "the plan needs %s and the libraries a workspace, and %s %d has %s free %s",
                 bytes_text(planned).text, noun, placement_ordinal(&job->placement, rank->group),
                 bytes_text(memory.free).text, started ? "beside them" : "for both");
    int64_t reserve = memory.total / DEVICE_PARTS;
    int64_t room = memory.free + (started ? planned : 0) - reserve;
    DeviceBudget self = {
        {job, rank->training, room, started ? fits_by_plan : fits_by_trial}, rank, reserve};
    int64_t bytes;
    if (job->placement.shares_devices)
        error_append(err, "ranks share a %s, and each needs that much; give each its own", noun);
    else if (self.budget.fits(&bytes, &self.budget, job))
        error_append(err, "that is enough now, so another program may have held some for a while; "
                          "try again");
    else if (!job->predicting)
        memory_advise(&self.budget, err);
}

void memory_explain(Rank *rank, bool started, Error *err)
{
    Error earlier;
    if (!group_healthy(rank->group, &earlier))
        return;
    group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
    if (rank->backend->uses_host_memory) {
        /* A step allocates nothing, so a later lack is the loader's, which names its own remedy. */
        if (!started && !rank->job->predicting)
            memory_advise_host(rank->job, err);
    } else if (rank->comm) {
        explain_device(rank, started, err);
    } else {
        error_append(err, "nothing of the model's is there yet, so no batch.micro helps; see with "
                          "nvidia-smi what else holds the memory");
    }
}
