/* The process that the user started, when each rank has its own. It computes nothing, so it can
 * still report when any rank has died or frozen. */
#include "base/os/process.h"
#include "base/os/shared_memory.h"
#include "base/os/system.h"
#include "train/launch.h"
#include "train/signals.h"

#include <signal.h>

static const double poll_seconds = 0.01;
/* After a failure, the time that the other ranks get to record it and leave. */
static const double grace_seconds = 2;

typedef struct Child {
    int process; /* 0 once it has ended */
    StallClock heartbeat;
} Child;

typedef struct Supervisor {
    SharedGroup *shared_group;
    Child *children;
    int size;
    int running;
    double timeout_seconds;
    bool stopping; /* as a signal asked, with nothing to save */
    int status;
} Supervisor;

static void signal_all(const Supervisor *supervisor, int signal)
{
    for (int rank = 0; rank < supervisor->size; rank++)
        if (supervisor->children[rank].process)
            process_signal(supervisor->children[rank].process, signal);
}

static void forward_signals(Supervisor *supervisor)
{
    const Child *leader = &supervisor->children[0];
    unsigned pending_signals = signals_take();
    for (int kind = 0; kind < PENDING_SIGNALS && leader->process; kind++)
        if (pending_signals & BIT(kind))
            process_signal(leader->process, signals_number(kind));
}

static void record_ending(Supervisor *supervisor, int rank, Ending ending)
{
    supervisor->children[rank].process = 0;
    supervisor->running--;
    if (supervisor->stopping)
        return;
    if (signal_requests_stop(ending.signal)) {
        /* Before training, these end a rank as they would any program. The others may be further
         * on, and would take the same signal as a pending one and wait for this rank. */
        supervisor->status = ending.status;
        supervisor->stopping = true;
        signal_all(supervisor, SIGKILL);
    } else if (ending.signal || !shared_group_has_left(supervisor->shared_group, rank) ||
               (rank != 0 && ending.status)) {
        Error cause;
        process_describe_ending(ending, &cause);
        shared_group_fail(supervisor->shared_group, rank, &cause);
    } else if (rank == 0) {
        supervisor->status = ending.status;
    }
}

static void inspect(Supervisor *supervisor, int rank)
{
    Child *child = &supervisor->children[rank];
    Ending ending;
    Error cause;
    if (process_ended(&ending, child->process))
        record_ending(supervisor, rank, ending);
    else if (!stall_check_heartbeat(&child->heartbeat,
                                    shared_group_progress(supervisor->shared_group, rank),
                                    supervisor->timeout_seconds, "frozen", &cause))
        shared_group_fail(supervisor->shared_group, rank, &cause);
}

static bool supervise(Supervisor *supervisor, Error *err)
{
    StallClock since_failure = {0};
    while (supervisor->running) {
        system_sleep(poll_seconds);
        forward_signals(supervisor);
        for (int rank = 0; rank < supervisor->size; rank++)
            if (supervisor->children[rank].process)
                inspect(supervisor, rank);
        if (!shared_group_succeeded(supervisor->shared_group, err) &&
            stall_seconds(&since_failure, 0) > grace_seconds)
            signal_all(supervisor, SIGKILL);
    }
    return shared_group_succeeded(supervisor->shared_group, err);
}

bool launch_supervise(int *status, const Job *job, char *const *arguments, Error *err)
{
    Supervisor supervisor = {.size = job->placement.devices,
                             .timeout_seconds = job->recipe.parallel.timeout};
    int descriptor;
    if (!shared_file_new(&descriptor, err))
        return false;
    if (!shared_group_new(&supervisor.shared_group, descriptor, supervisor.size,
                          supervisor.timeout_seconds, err)) {
        shared_file_close(descriptor);
        return false;
    }
    signals_accept_stops(true);
    signals_hold(true);
    ScratchArena arena = {0};
    supervisor.children = ARENA_NEW(&arena, Child, supervisor.size);
    for (int rank = 0; rank < supervisor.size; rank++) {
        const char *variable = arena_format(&arena, "%s=%d,%d", RANK_VARIABLE, rank, descriptor);
        int process;
        if (!process_start(&process, arguments, variable, -1, err)) {
            shared_group_fail(supervisor.shared_group, rank, err);
            break;
        }
        supervisor.children[rank].process = process;
        supervisor.running++;
    }
    signals_hold(false);
    bool succeeded = supervise(&supervisor, err);
    *status = supervisor.status;
    shared_group_free(supervisor.shared_group);
    shared_file_close(descriptor);
    return succeeded;
}
