/* The threads of a placement's CPU devices, and the cores that they have. */
#include "train/job/placement.h"

#include "parallel/mpi/group.h"

static CoreBudget core_budget(const Placement *placement, int most_devices)
{
    return (CoreBudget){placement->host_cores, placement->stated_threads, most_devices};
}

void placement_resize(Placement *placement, int devices)
{
    placement->devices = placement->host_devices = devices;
    placement->idle_devices = 0;
    placement->threads = 1;
    if (placement->backend->devices_are_threads)
        placement->threads = cores_threads(core_budget(placement, devices), devices);
}

void placement_adapt(Placement *placement, Workload workload, int most_devices)
{
    int devices = cores_fastest_devices(core_budget(placement, most_devices), workload);
    placement_resize(placement, devices);
}

/* A launcher may bind each rank to its own cores, so a host's are those of all its ranks. */
void placement_follow_launcher(Placement *placement)
{
    const MpiGroup *mpi = mpi_group();
    int size = mpi->group.size;
    placement->devices = size;
    placement->host_devices = mpi->group.local_size;
    placement->host_cores = host_load(mpi->members, size, mpi->world.host_leader).cores;
    placement->threads = 1;
    if (!placement->backend->devices_are_threads)
        return;
    int share = host_core_share(mpi->members, size, mpi->group.rank);
    placement->threads = placement->stated_threads ? placement->stated_threads : share;
}

/* Returns whether it warned. A lone host has no name. */
static bool warn_of_load(const Placement *placement, HostLoad load, Warnings *warnings)
{
    int threads = (int)larger(placement->stated_threads, 1);
    if (load.ranks * threads <= load.cores)
        return false;
    warnings_add(warnings, "%d %s share %d %s%s%s; the result is the same, but it comes no sooner",
                 load.ranks * threads, threads == 1 ? "devices" : "threads", load.cores,
                 load.cores == 1 ? "core" : "cores", *load.name ? " on " : "", load.name);
    return true;
}

void placement_warn_of_shared_cores(const Placement *placement, Warnings *warnings)
{
    const MpiGroup *mpi = mpi_group();
    if (!placement->backend->devices_are_threads)
        return;
    if (!mpi) {
        warn_of_load(placement, (HostLoad){"", placement->devices, placement->host_cores},
                     warnings);
        return;
    }
    int size = mpi->group.size;
    for (int rank = 0; rank < size; rank++)
        if (mpi->members[rank].host_leader == rank &&
            warn_of_load(placement, host_load(mpi->members, size, rank), warnings))
            return;
}

bool placement_open_device(Device **device, const Placement *placement, const ProcessGroup *group,
                           Error *err)
{
    const Backend *backend = placement->backend;
    if (!backend->open(device, placement_ordinal(placement, group), err))
        return false;
    bool is_idle = group && group->rank >= placement->devices - placement->idle_devices;
    if (!backend->set_threads ||
        backend->set_threads(*device, is_idle ? 1 : placement->threads, err))
        return true;
    backend->close(*device);
    error_append(err, "lower parallel.threads, which changes no bit of the result");
    return false;
}
