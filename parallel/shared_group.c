#include "parallel/shared_group.h"

#include "base/os/shared_memory.h"

#include <sched.h>
#include <string.h>

enum { BROADCAST_BYTES = 1 << 18 };

/* Ranks with equal work arrive within this of each other, and waking a sleeper takes as long. */
static const double spin_seconds = 300e-6;
static const double nap_seconds = 0.05;

struct SharedGroup {
    alignas(CACHE_LINE) atomic_uint arrived;
    atomic_uint sleepers;
    alignas(CACHE_LINE) atomic_uint round;

    int size;
    double timeout_seconds;

    atomic_bool claimed; /* by the first to fail */
    atomic_bool failed;  /* once it has written its error */
    Error error;

    RankProgress progress[MAX_RANKS];
    atomic_bool left[MAX_RANKS];
    char window[BROADCAST_BYTES];
};

typedef struct SharedMapping {
    void *memory;
    size_t bytes;
} SharedMapping;

bool shared_group_open(SharedGroup **shared_group, int descriptor, Error *err)
{
    return shared_map((void **)shared_group, descriptor, 0, sizeof(SharedGroup), err);
}

bool shared_group_new(SharedGroup **shared_group, int descriptor, int size, double timeout_seconds,
                      Error *err)
{
    if (!shared_group_open(shared_group, descriptor, err))
        return false;
    (*shared_group)->size = size;
    (*shared_group)->timeout_seconds = timeout_seconds;
    for (int rank = 0; rank < size; rank++)
        (*shared_group)->progress[rank].unwatched = true;
    return true;
}

void shared_group_free(SharedGroup *shared_group)
{
    shared_unmap(shared_group, sizeof *shared_group);
}

void shared_group_fail(SharedGroup *shared_group, int rank, const Error *cause)
{
    if (atomic_exchange(&shared_group->claimed, true))
        return;
    shared_group->error = *cause;
    /* Every rank would say the same of bad input. */
    if (shared_group->size > 1 && cause->kind != ERROR_INPUT)
        error_prefix(&shared_group->error, "rank %d", rank);
    shared_group->failed = true;
    shared_wake_all(&shared_group->round);
}

bool shared_group_succeeded(SharedGroup *shared_group, Error *err)
{
    if (!shared_group->failed)
        return true;
    *err = shared_group->error;
    return false;
}

RankProgress *shared_group_progress(SharedGroup *shared_group, int rank)
{
    return &shared_group->progress[rank];
}

static void note(ProcessGroup *group, Activity activity)
{
    stall_note(&((SharedGroupMember *)group)->shared_group->progress[group->rank], activity);
}

static bool healthy(ProcessGroup *group, Error *err)
{
    SharedGroupMember *member = (SharedGroupMember *)group;
    SharedGroup *shared_group = member->shared_group;
    shared_group->progress[group->rank].last_polled = system_seconds();
    int culprit;
    if (!stall_check_progress(&culprit, &member->stall, shared_group->progress, group->size,
                              shared_group->timeout_seconds, err))
        shared_group_fail(shared_group, culprit, err);
    return shared_group_succeeded(shared_group, err);
}

static bool barrier(ProcessGroup *group, Error *err)
{
    SharedGroup *shared_group = ((SharedGroupMember *)group)->shared_group;
    note(group, ACTIVITY_STEP);
    unsigned round = shared_group->round;
    if (++shared_group->arrived == (unsigned)shared_group->size) {
        shared_group->arrived = 0;
        shared_group->round++;
        if (shared_group->sleepers)
            shared_wake_all(&shared_group->round);
        return true;
    }
    /* Yielding lends the core to a loader, or to a rank that has none. */
    for (double end = system_seconds() + spin_seconds; system_seconds() < end; sched_yield())
        if (shared_group->round != round)
            return true;
    while (shared_group->round == round) {
        if (!healthy(group, err))
            return false;
        shared_group->sleepers++;
        shared_wait(&shared_group->round, round, nap_seconds);
        shared_group->sleepers--;
    }
    return true;
}

static bool broadcast(ProcessGroup *group, void *data, size_t bytes, Error *err)
{
    char *window = ((SharedGroupMember *)group)->shared_group->window;
    for (size_t done = 0; done < bytes; done += BROADCAST_BYTES) {
        size_t piece = smaller((int64_t)(bytes - done), BROADCAST_BYTES);
        if (group->rank == 0)
            memcpy(window, (char *)data + done, piece);
        if (!barrier(group, err))
            return false;
        if (group->rank != 0)
            memcpy((char *)data + done, window, piece);
        if (!barrier(group, err))
            return false;
    }
    return true;
}

static bool share(void **memory, ProcessGroup *group, size_t bytes, Error *err)
{
    SharedGroupMember *member = (SharedGroupMember *)group;
    bool threads = member->descriptor < 0;
    if (!threads || group->rank == 0) {
        int64_t offset = round_up(member->file_end, shared_grain(bytes));
        if (!shared_map(memory, member->descriptor, threads ? 0 : offset, bytes, err))
            return false;
        member->file_end = offset + round_up((int64_t)bytes, shared_grain(bytes));
        SharedMapping mapping = {*memory, bytes};
        ARENA_APPEND(&member->arena, member->mappings, member->mapping_count, mapping);
    }
    return !threads || group_broadcast(group, memory, sizeof *memory, err);
}

static void report(ProcessGroup *group, Error *err)
{
    SharedGroup *shared_group = ((SharedGroupMember *)group)->shared_group;
    shared_group_fail(shared_group, group->rank, err);
    shared_group_succeeded(shared_group, err);
}

SharedGroupMember shared_group_join(SharedGroup *shared_group, int descriptor, int rank)
{
    static const ProcessGroupKind kind = {barrier, broadcast, share, healthy, note, report};
    return (SharedGroupMember){
        .group = {rank, shared_group->size, rank, shared_group->size, &kind},
        .shared_group = shared_group,
        .descriptor = descriptor,
        .file_end = round_up(sizeof *shared_group, shared_grain(sizeof *shared_group))};
}

void shared_group_leave(SharedGroupMember *member)
{
    for (int i = 0; i < member->mapping_count; i++)
        shared_unmap(member->mappings[i].memory, member->mappings[i].bytes);
    arena_free(&member->arena);
    member->shared_group->left[member->group.rank] = true;
}

bool shared_group_has_left(SharedGroup *shared_group, int rank)
{
    return shared_group->left[rank];
}
