#include "parallel/accord.h"

#include "base/process.h"
#include "base/shared_memory.h"

#include <xxhash.h>

static bool meet(Team *team, Error *err)
{
    bool met = team_barrier(team, err);
    team_note(team, ACTIVITY_EXCUSED);
    return met;
}

/* The first process of the host fills a block that all then see. */
static bool publish(const void **shared, Team *team, Bytes bytes, Error *err)
{
    void *block;
    if (!team_share(&block, team, larger((int64_t)bytes.size, 1), err))
        return false;
    if (team->host_rank == 0 && bytes.size) {
        shared_claim(block, bytes.size);
        memcpy(block, bytes.data, bytes.size);
    }
    *shared = block;
    if (!meet(team, err))
        return false;
    shared_claim(block, bytes.size);
    return true;
}

static bool share(Bytes *bytes, void *team, Error *err)
{
    const void *size;
    if (!publish(&size, team, (Bytes){&bytes->size, sizeof bytes->size}, err))
        return false;
    bytes->size = *(const size_t *)size;
    return publish(&bytes->data, team, *bytes, err);
}

Commons accord_commons(Team *team)
{
    return (Commons){team, team->host_rank == 0, share};
}

static bool check_same(Team *team, uint64_t own, const char *what, const char *remedy, Error *err)
{
    uint64_t first = own;
    /* Meeting again keeps rank 0 from making a folder while another rank is refusing. */
    return team_broadcast(team, &first, sizeof first, err) &&
           (own == first ||
            refuse(err, "rank %d has %s from rank 0; %s", team->rank, what, remedy)) &&
           meet(team, err);
}

bool accord_check_settings(const Job *job, Error *err)
{
    Arena arena = {0};
    const char *recipe = job_recipe_text(&arena, job);
    uint64_t recipe_hash = XXH3_64bits(recipe, strlen(recipe));
    arena_free(&arena);
    return check_same(job->team, process_fingerprint(), "a different build of Lockstep",
                      "install one build on every host", err) &&
           check_same(job->team, recipe_hash, "different settings",
                      "give every host the same recipe, paths and variables", err);
}

bool accord_check_data(const Job *job, Error *err)
{
    return check_same(job->team, dataset_info(job->dataset)->fingerprint, "different data",
                      "copy the same files to every host", err);
}
