/* Opens a rank's device, and checks that it computes as the others do. */
#include "train/rank.h"

#include "train/job/consistency.h"

static bool group_is_healthy(void *group, Error *err)
{
    return group_healthy(group, err);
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
    *rank = (Rank){job, group, placement->backend, .training = training};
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
