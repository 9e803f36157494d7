#include "train/launch.h"

#include "base/os/parallel_for.h"
#include "base/os/shared_memory.h"
#include "base/os/system.h"
#include "parallel/mpi/group.h"
#include "parallel/mpi/watchdog.h"
#include "train/signals.h"

#include <stdlib.h>

static const double heartbeat_seconds = 0.1;
/* After a failure, the most time that threads get to finish their micro-batches and leave. */
static const double grace_seconds = 30;

/* Shows the supervisor that this process is not frozen, whatever its rank is busy with. */
static void *send_heartbeats(void *progress)
{
    for (;; system_sleep(heartbeat_seconds))
        ((RankProgress *)progress)->heartbeats++;
    return NULL;
}

static bool join_supervisor(Launch *launch, const char *variable, Error *err)
{
    char *rest;
    int rank = (int)strtol(variable, &rest, 10);
    if (*rest != ',' || rank < 0 || rank >= MAX_RANKS)
        return refuse(err, "%s is for Lockstep's own use; unset it", RANK_VARIABLE);
    int descriptor = (int)strtol(rest + 1, NULL, 10);
    SharedGroup *shared_group;
    if (!shared_group_open(&shared_group, descriptor, err) ||
        !thread_start(NULL, send_heartbeats, shared_group_progress(shared_group, rank), err))
        return false;
    launch->member = shared_group_join(shared_group, descriptor, rank);
    launch->group = &launch->member.group;
    return true;
}

bool launch_join(Launch *launch, Error *err)
{
    *launch = (Launch){0};
    const char *variable = getenv(RANK_VARIABLE);
    return variable ? join_supervisor(launch, variable, err) : mpi_group_join(&launch->group, err);
}

bool launch_leads(const Launch *launch)
{
    return !launch->group || launch->group->rank == 0;
}

bool launch_must_supervise(const Launch *launch, const Job *job)
{
    return job->placement.processes && !launch->group;
}

/* Ends the process if its ranks do not return soon after a failure. A thread that waits on a hung
 * GPU cannot be ended, nor can what it uses be freed. */
typedef struct RankGuard {
    const Job *job;
    SharedGroup *threads; /* NULL under MPI */
    atomic_uint running;
} RankGuard;

static void *guard_ranks(void *argument)
{
    RankGuard *guard = argument;
    double patience = fmin(guard->job->recipe.parallel.timeout, grace_seconds);
    StallClock since_failure = {0};
    for (unsigned seen; (seen = guard->running);
         shared_wait(&guard->running, seen, heartbeat_seconds)) {
        Error failure;
        bool is_healthy = guard->threads ? shared_group_succeeded(guard->threads, &failure)
                                         : group_healthy(&mpi_group()->group, &failure);
        if (is_healthy || stall_seconds(&since_failure, 0) <= patience)
            continue;
        if (!guard->threads)
            watchdog_await_turn(mpi_group()->group.rank, &failure);
        guard->job->abandon(&failure);
    }
    return NULL;
}

static void guard_release(RankGuard *guard)
{
    guard->running--;
    shared_wake_all(&guard->running);
}

typedef struct RankThread {
    Run *run;
    SharedGroupMember member;
    RankGuard *guard;
    pthread_t thread;
} RankThread;

static void *run_rank(void *argument)
{
    RankThread *rank = argument;
    Error err;
    run_perform(rank->run, &rank->member.group, &err);
    guard_release(rank->guard);
    return NULL;
}

static bool perform_on_threads(Run *run, Error *err)
{
    int size = run->job->placement.devices;
    SharedGroup *shared_group;
    if (!shared_group_new(&shared_group, -1, size, run->job->recipe.parallel.timeout, err))
        return false;
    ScratchArena arena = {0};
    RankThread *ranks = ARENA_NEW(&arena, RankThread, size);
    RankGuard guard = {run->job, shared_group, .running = size};
    int started = 0;
    for (; started < size; started++) {
        ranks[started] =
            (RankThread){run, shared_group_join(shared_group, -1, started), .guard = &guard};
        if (!thread_start(&ranks[started].thread, run_rank, &ranks[started], err)) {
            shared_group_fail(shared_group, started, err);
            break;
        }
    }
    guard.running -= size - started;
    guard_ranks(&guard);
    for (int rank = 0; rank < started; rank++)
        pthread_join(ranks[rank].thread, NULL);
    for (int rank = 0; rank < started; rank++)
        shared_group_leave(&ranks[rank].member);
    bool succeeded = shared_group_succeeded(shared_group, err);
    shared_group_free(shared_group);
    return succeeded;
}

static bool perform_under_mpi(Run *run, ProcessGroup *group, Error *err)
{
    RankGuard guard = {run->job, .running = 1};
    pthread_t thread;
    if (!thread_start(&thread, guard_ranks, &guard, err))
        return false;
    bool done = run_perform(run, group, err);
    guard_release(&guard);
    pthread_join(thread, NULL);
    /* There is no supervisor, so the other ranks watch rank 0 until its last write. */
    return done && (group->rank == 0 || watchdog_await_all(err));
}

bool launch_perform(Launch *launch, Run *run, Error *err)
{
    /* A rank among processes may hear one Ctrl-C twice: from the terminal, and passed on. */
    if (run->training)
        signals_accept_stops(!launch->group);
    if (!launch->group)
        return perform_on_threads(run, err);
    if (mpi_group())
        return perform_under_mpi(run, launch->group, err);
    return run_perform(run, launch->group, err);
}

bool launch_leave(Launch *launch, Error *failure)
{
    if (!launch->group)
        return true;
    if (mpi_group())
        return mpi_group_leave(mpi_group(), failure);
    if (failure)
        group_fail(launch->group, failure);
    shared_group_leave(&launch->member);
    return false;
}
