#include "train/launch.h"

#include "base/os/shared_memory.h"
#include "base/os/system.h"
#include "parallel/mpi/group.h"
#include "parallel/mpi/watchdog.h"
#include "train/signals.h"

#include <pthread.h>
#include <stdlib.h>

static const double heartbeat_seconds = 0.1;
/* After a failure, the most time that threads get to finish their micro-batches and leave. */
static const double grace_seconds = 30;

typedef struct Heartbeat {
    SharedGroup *shared_group;
    int rank;
} Heartbeat;

/* Shows the supervisor that this process is not frozen, whatever its rank is busy with. */
static void *send_heartbeats(void *argument)
{
    const Heartbeat *heartbeat = argument;
    for (;;) {
        shared_group_heartbeat(heartbeat->shared_group, heartbeat->rank);
        system_sleep(heartbeat_seconds);
    }
    return NULL;
}

static bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument, Error *err)
{
    int cause = pthread_create(thread, NULL, function, argument);
    return !cause || fail(err, "cannot start a thread: %s", strerror(cause));
}

static bool join_supervisor(Launch *launch, const char *variable, Error *err)
{
    char *rest;
    int rank = (int)strtol(variable, &rest, 10);
    if (*rest != ',' || rank < 0 || rank >= MAX_RANKS)
        return refuse(err, "%s is for Lockstep's own use; unset it", RANK_VARIABLE);
    int descriptor = (int)strtol(rest + 1, NULL, 10);
    static Heartbeat heartbeat;
    heartbeat.rank = rank;
    pthread_t thread;
    if (!shared_group_open(&heartbeat.shared_group, descriptor, err) ||
        !start_thread(&thread, send_heartbeats, &heartbeat, err))
        return false;
    pthread_detach(thread);
    launch->member = shared_group_join(heartbeat.shared_group, descriptor, rank);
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

typedef struct RankWorker {
    Run *run;
    SharedGroupMember member;
    atomic_uint *finished;
    pthread_t thread;
} RankWorker;

static void *work(void *argument)
{
    RankWorker *worker = argument;
    Error err;
    run_perform(worker->run, &worker->member.group, &err);
    ++*worker->finished;
    shared_wake_all(worker->finished);
    return NULL;
}

static bool grace_is_over(StallClock *since_failure, const Job *job)
{
    return stall_seconds(since_failure, 0) > fmin(job->recipe.parallel.timeout, grace_seconds);
}

/* A thread that waits on a hung GPU cannot be ended, nor can what it uses be freed. */
static void await_workers(atomic_uint *finished, unsigned started, SharedGroup *shared_group,
                          const Job *job)
{
    StallClock since_failure = {0};
    Error failure;
    for (unsigned seen; (seen = *finished) < started;
         shared_wait(finished, seen, heartbeat_seconds))
        if (!shared_group_succeeded(shared_group, &failure) && grace_is_over(&since_failure, job))
            job->abandon(&failure);
}

static bool perform_on_threads(Run *run, Error *err)
{
    int size = run->job->placement.devices;
    SharedGroup *shared_group;
    if (!shared_group_new(&shared_group, -1, size, run->job->recipe.parallel.timeout, err))
        return false;
    Arena arena = {0};
    RankWorker *workers = ARENA_NEW(&arena, RankWorker, size);
    atomic_uint finished = 0;
    int started = 0;
    for (; started < size; started++) {
        workers[started] =
            (RankWorker){run, shared_group_join(shared_group, -1, started), .finished = &finished};
        if (!start_thread(&workers[started].thread, work, &workers[started], err)) {
            shared_group_fail(shared_group, started, err);
            break;
        }
    }
    await_workers(&finished, started, shared_group, run->job);
    for (int rank = 0; rank < started; rank++)
        pthread_join(workers[rank].thread, NULL);
    for (int rank = 0; rank < started; rank++)
        shared_group_leave(&workers[rank].member);
    bool succeeded = shared_group_succeeded(shared_group, err);
    shared_group_free(shared_group);
    arena_free(&arena);
    return succeeded;
}

typedef struct RankGuard {
    const Job *job;
    ProcessGroup *group;
    atomic_uint finished;
} RankGuard;

/* Under MPI a rank that has left its task ends the job, but after a failure all may be stuck. */
static void *guard_rank(void *argument)
{
    RankGuard *guard = argument;
    StallClock since_failure = {0};
    Error failure;
    for (; !guard->finished; shared_wait(&guard->finished, 0, heartbeat_seconds))
        if (!group_healthy(guard->group, &failure) && grace_is_over(&since_failure, guard->job)) {
            watchdog_await_turn(guard->group->rank, &failure);
            guard->job->abandon(&failure);
        }
    return NULL;
}

static bool perform_under_mpi(Run *run, ProcessGroup *group, Error *err)
{
    RankGuard guard = {run->job, group, .finished = 0};
    pthread_t thread;
    if (!start_thread(&thread, guard_rank, &guard, err))
        return false;
    bool done = run_perform(run, group, err);
    guard.finished = 1;
    shared_wake_all(&guard.finished);
    pthread_join(thread, NULL);
    /* There is no supervisor, so the others see rank 0 through its last writes. */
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
