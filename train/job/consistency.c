#include "train/job/consistency.h"

#include "base/os/process.h"
#include "base/os/shared_memory.h"

#include <xxhash.h>

static bool barrier_unwatched(ProcessGroup *group, Error *err)
{
    bool met = group_barrier(group, err);
    group_heartbeat(group, ACTIVITY_WATCHDOG_OFF);
    return met;
}

/* The first process of the host fills a shared buffer that all then see. */
static bool publish(const void **shared, ProcessGroup *group, Bytes bytes, Error *err)
{
    void *buffer;
    if (!group_share(&buffer, group, larger((int64_t)bytes.size, 1), err))
        return false;
    if (group->local_rank == 0 && bytes.size) {
        shared_claim(buffer, bytes.size);
        memcpy(buffer, bytes.data, bytes.size);
    }
    *shared = buffer;
    if (!barrier_unwatched(group, err))
        return false;
    shared_claim(buffer, bytes.size);
    return true;
}

static bool share(Bytes *bytes, void *group, Error *err)
{
    const void *size;
    if (!publish(&size, group, (Bytes){&bytes->size, sizeof bytes->size}, err))
        return false;
    bytes->size = *(const size_t *)size;
    return publish(&bytes->data, group, *bytes, err);
}

HostShared consistency_host_shared(ProcessGroup *group)
{
    return (HostShared){group, group->local_rank == 0, share};
}

static bool check_same(ProcessGroup *group, uint64_t own, const char *what, const char *remedy,
                       Error *err)
{
    uint64_t first = own;
    if (!group_broadcast(group, &first, sizeof first, err))
        return false;
    if (own != first)
        return refuse(err, "rank %d has %s from rank 0; %s", group->rank, what, remedy);
    /* This keeps rank 0 from making a folder while another rank is refusing. */
    return barrier_unwatched(group, err);
}

bool consistency_check_settings(const Job *job, Error *err)
{
    ScratchArena arena = {0};
    const char *recipe = job_recipe_text(&arena, job);
    uint64_t recipe_hash = XXH3_64bits(recipe, strlen(recipe));
    uint64_t source_hash = XXH3_64bits(job->source_fingerprint, strlen(job->source_fingerprint));
    return check_same(job->group, source_hash, "a different version of Lockstep",
                      "install one version on every host", err) &&
           check_same(job->group, recipe_hash, "different settings",
                      "give every host the same recipe, paths and variables", err);
}

bool consistency_check_build(const Job *job, Error *err)
{
    return check_same(job->group, process_fingerprint(), "a different build of Lockstep",
                      "install one build on every host", err);
}

bool consistency_check_data(const Job *job, Error *err)
{
    return check_same(job->group, dataset_info(job->dataset)->fingerprint, "different data",
                      "copy the same files to every host", err);
}
