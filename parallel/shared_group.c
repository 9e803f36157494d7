#include "parallel/shared_group.h"

#include "base/os/shared_memory.h"
#include "base/os/system.h"

#include <sched.h>
#include <stdalign.h>
#include <string.h>

enum { CACHE_LINE = 64, WINDOW_BYTES = 1 << 18 };

/* Ranks with equal work arrive within this of each other, and waking a sleeper takes as long. */
static const double spin_seconds = 300e-6;
static const double nap_seconds = 0.05;

typedef struct RankSlot {
    alignas(CACHE_LINE) atomic_ullong steps; /* points passed that all ranks pass */
    atomic_ullong activity;
    atomic_ullong heartbeats;
    _Atomic double looked; /* when it last asked after the others */
    atomic_bool unwatched;
    atomic_bool left;
} RankSlot;

struct SharedGroup {
    alignas(CACHE_LINE) atomic_uint arrived;
    atomic_uint sleepers;
    alignas(CACHE_LINE) atomic_uint round;

    int size;
    double timeout_seconds;

    atomic_bool claimed; /* by the first to fail */
    atomic_bool failed;  /* once it has written its error */
    Error error;

    RankSlot slots[MAX_RANKS];
    char window[WINDOW_BYTES];
};

typedef struct Mapping {
    void *memory;
    size_t bytes;
} Mapping;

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
        (*shared_group)->slots[rank].unwatched = true;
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

void shared_group_heartbeat(SharedGroup *shared_group, int rank)
{
    shared_group->slots[rank].heartbeats++;
}

uint64_t shared_group_heartbeats(SharedGroup *shared_group, int rank)
{
    return shared_group->slots[rank].heartbeats;
}

static void note(ProcessGroup *group, Activity activity)
{
    RankSlot *slot = &((SharedGroupMember *)group)->shared_group->slots[group->rank];
    slot->steps += activity == ACTIVITY_STEP;
    slot->activity++;
    slot->unwatched = activity == ACTIVITY_UNWATCHED;
}

/* A rank that waits keeps looking, so one that has stopped is what the others wait for. Steps alone
 * cannot tell, as a GPU's rank queues them ahead. */
static int find_stalled(SharedGroup *shared_group)
{
    const RankSlot *slots = shared_group->slots;
    int quietest = 0;
    int hindmost = 0;
    for (int rank = 0; rank < shared_group->size; rank++) {
        if (slots[rank].looked < slots[quietest].looked)
            quietest = rank;
        if (slots[rank].steps < slots[hindmost].steps)
            hindmost = rank;
    }
    bool has_stopped =
        system_seconds() - slots[quietest].looked > shared_group->timeout_seconds / 2;
    return has_stopped ? quietest : hindmost;
}

static bool healthy(ProcessGroup *group, Error *err)
{
    SharedGroupMember *member = (SharedGroupMember *)group;
    SharedGroup *shared_group = member->shared_group;
    shared_group->slots[group->rank].looked = system_seconds();
    uint64_t activity = 0;
    for (int rank = 0; rank < shared_group->size; rank++) {
        activity += shared_group->slots[rank].activity;
        if (shared_group->slots[rank].unwatched)
            member->stall = (StallClock){0};
    }
    if (stall_seconds(&member->stall, activity) > shared_group->timeout_seconds) {
        error_set(err, ERROR_RUN,
                  "no rank has made progress for %g s, and the others wait for this one; "
                  "if it is only slow, raise parallel.timeout",
                  shared_group->timeout_seconds);
        shared_group_fail(shared_group, find_stalled(shared_group), err);
    }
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
    for (size_t done = 0; done < bytes; done += WINDOW_BYTES) {
        size_t piece = smaller((int64_t)(bytes - done), WINDOW_BYTES);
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
        Mapping mapping = {*memory, bytes};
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
    member->shared_group->slots[member->group.rank].left = true;
}

bool shared_group_has_left(SharedGroup *shared_group, int rank)
{
    return shared_group->slots[rank].left;
}
