#include "parallel/launch.h"

#include "base/shared_memory.h"
#include "base/system.h"
#include "parallel/mpi/team.h"
#include "parallel/mpi/watch.h"
#include "parallel/requests.h"

#include <pthread.h>
#include <stdlib.h>

static const double beat_seconds = 0.1;
/* After a failure, the most time that threads get to finish their shards and leave. */
static const double grace_seconds = 30;

typedef struct Pulse {
    Board *board;
    int rank;
} Pulse;

/* Shows the supervisor that this process is not frozen, whatever its rank is busy with. */
static void *beat(void *argument)
{
    const Pulse *pulse = argument;
    for (;;) {
        board_beat(pulse->board, pulse->rank);
        system_sleep(beat_seconds);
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
    static Pulse pulse;
    pulse.rank = rank;
    pthread_t thread;
    if (!board_open(&pulse.board, descriptor, err) || !start_thread(&thread, beat, &pulse, err))
        return false;
    pthread_detach(thread);
    launch->member = board_join(pulse.board, descriptor, rank);
    launch->team = &launch->member.team;
    return true;
}

bool launch_join(Launch *launch, Error *err)
{
    *launch = (Launch){0};
    const char *variable = getenv(RANK_VARIABLE);
    return variable ? join_supervisor(launch, variable, err) : mpi_team_join(&launch->team, err);
}

bool launch_leads(const Launch *launch)
{
    return !launch->team || launch->team->rank == 0;
}

bool launch_must_supervise(const Launch *launch, const Job *job)
{
    return job->placement.processes && !launch->team;
}

typedef struct Worker {
    Task *task;
    BoardTeam member;
    atomic_uint *finished;
    pthread_t thread;
} Worker;

static void *work(void *argument)
{
    Worker *worker = argument;
    Error err;
    task_perform(worker->task, &worker->member.team, &err);
    ++*worker->finished;
    shared_wake_all(worker->finished);
    return NULL;
}

static bool grace_is_over(StallClock *since_failure, const Job *job)
{
    return stall_seconds(since_failure, 0) > fmin(job->recipe.parallel.timeout, grace_seconds);
}

/* A thread that waits on a hung GPU cannot be ended, nor can what it uses be freed. */
static void await_workers(atomic_uint *finished, unsigned started, Board *board, const Job *job)
{
    StallClock since_failure = {0};
    Error failure;
    for (unsigned seen; (seen = *finished) < started; shared_wait(finished, seen, beat_seconds))
        if (!board_succeeded(board, &failure) && grace_is_over(&since_failure, job))
            job->abandon(&failure);
}

static bool perform_on_threads(Task *task, Error *err)
{
    int size = task->job->placement.devices;
    Board *board;
    if (!board_new(&board, -1, size, task->job->recipe.parallel.timeout, err))
        return false;
    Arena arena = {0};
    Worker *workers = ARENA_NEW(&arena, Worker, size);
    atomic_uint finished = 0;
    int started = 0;
    for (; started < size; started++) {
        workers[started] = (Worker){task, board_join(board, -1, started), .finished = &finished};
        if (!start_thread(&workers[started].thread, work, &workers[started], err)) {
            board_fail(board, started, err);
            break;
        }
    }
    await_workers(&finished, started, board, task->job);
    for (int rank = 0; rank < started; rank++)
        pthread_join(workers[rank].thread, NULL);
    for (int rank = 0; rank < started; rank++)
        board_leave(&workers[rank].member);
    bool succeeded = board_succeeded(board, err);
    board_free(board);
    arena_free(&arena);
    return succeeded;
}

typedef struct Guard {
    const Job *job;
    Team *team;
    atomic_uint finished;
} Guard;

/* Under MPI a rank that has left its task ends the job, but after a failure all may be stuck. */
static void *guard_rank(void *argument)
{
    Guard *guard = argument;
    StallClock since_failure = {0};
    Error failure;
    for (; !guard->finished; shared_wait(&guard->finished, 0, beat_seconds))
        if (!team_healthy(guard->team, &failure) && grace_is_over(&since_failure, guard->job)) {
            watch_await_turn(guard->team->rank, &failure);
            guard->job->abandon(&failure);
        }
    return NULL;
}

static bool perform_under_mpi(Task *task, Team *team, Error *err)
{
    Guard guard = {task->job, team, .finished = 0};
    pthread_t thread;
    if (!start_thread(&thread, guard_rank, &guard, err))
        return false;
    bool done = task_perform(task, team, err);
    guard.finished = 1;
    shared_wake_all(&guard.finished);
    pthread_join(thread, NULL);
    /* There is no supervisor, so the others see rank 0 through its last writes. */
    return done && (team->rank == 0 || watch_await_all(err));
}

bool launch_perform(Launch *launch, Task *task, Error *err)
{
    /* A rank among processes may hear one Ctrl-C twice: from the terminal, and passed on. */
    if (task->training)
        requests_accept_stops(!launch->team);
    if (!launch->team)
        return perform_on_threads(task, err);
    if (mpi_team())
        return perform_under_mpi(task, launch->team, err);
    return task_perform(task, launch->team, err);
}

bool launch_leave(Launch *launch, Error *failure)
{
    if (!launch->team)
        return true;
    if (mpi_team())
        return mpi_team_leave(mpi_team(), failure);
    if (failure)
        team_fail(launch->team, failure);
    board_leave(&launch->member);
    return false;
}
