#include "parallel/mpi/watchdog.h"

#include "base/os/parallel_for.h"
#include "parallel/stall.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

static const double tick_seconds = 0.02;
/* After a failure, the time that rank 0 gets to record it, and then each later rank to print it. */
static const double grace_seconds = 3;
static const double turn_seconds = 0.5;
/* How long a launcher may take to end all ranks. */
static const double ending_seconds = 10;

/* A rank's state. Rank 0 answers each one with its own, and the next follows that answer, so none
 * pile up before a frozen rank. */
typedef struct WatchdogMessage {
    uint64_t steps; /* as in RankProgress */
    uint64_t activity;
    bool unwatched;
    bool done; /* from rank 0, it means that all ranks are */
    bool failed;
    bool printing; /* the sender prints the failure; goes to all ranks */
    Error error;
} WatchdogMessage;

static struct {
    RankProgress own;
    RankProgress peers[MAX_RANKS]; /* for the watchdog's thread; each message is a heartbeat */
    const MpiModule *module;
    const ProcessGroup *group;
    const Member *members;
    int neighbour; /* the next rank on this host, whose process this one watches; or -1 */
    _Atomic double timeout_seconds;

    atomic_bool done;
    atomic_bool dismissed; /* all are done, and no message is under way */
    atomic_bool printed;   /* by another rank */

    pthread_mutex_t mutex; /* guards `error` */
    atomic_bool failed;
    Error error;

    /* Only the watchdog's thread uses these. */
    StallClock silence[MAX_RANKS];
    bool peer_is_done[MAX_RANKS];
    StallClock stall;
    int dismissals;
    bool may_send;
} watchdog = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
};

static void record(const Error *failure, bool overrules)
{
    pthread_mutex_lock(&watchdog.mutex);
    if (!watchdog.failed || overrules)
        watchdog.error = *failure;
    watchdog.failed = true;
    pthread_mutex_unlock(&watchdog.mutex);
}

static void blame(int rank, Error cause)
{
    error_prefix(&cause, "rank %d on %s", rank, watchdog.members[rank].host);
    record(&cause, false);
}

bool watchdog_healthy(ProcessGroup *group, Error *err)
{
    (void)group;
    if (!watchdog.failed)
        return true;
    pthread_mutex_lock(&watchdog.mutex);
    *err = watchdog.error;
    pthread_mutex_unlock(&watchdog.mutex);
    return false;
}

void watchdog_note(ProcessGroup *group, Activity activity)
{
    (void)group;
    stall_note(&watchdog.own, activity);
}

void watchdog_report(ProcessGroup *group, Error *err)
{
    /* Input that rank 0 refuses is wrong everywhere. Another rank's may be its host's alone. */
    if (group->rank == 0 && err->kind == ERROR_INPUT)
        record(err, true);
    else
        blame(group->rank, *err);
    watchdog_healthy(group, err);
}

static WatchdogMessage own_state(void)
{
    WatchdogMessage state = {watchdog.own.steps, watchdog.own.activity, watchdog.own.unwatched,
                             .done = watchdog.done};
    state.failed = !watchdog_healthy(NULL, &state.error);
    return state;
}

static void send_to(int rank, const WatchdogMessage *message)
{
    size_t bytes = offsetof(WatchdogMessage, error.message) + strlen(message->error.message) + 1;
    Error err;
    if (!watchdog.module->send(rank, message, (int)bytes, &err))
        blame(watchdog.group->rank, err);
}

static void remember(int rank, const WatchdogMessage *message)
{
    RankProgress *peer = &watchdog.peers[rank];
    peer->heartbeats++;
    peer->last_polled = system_seconds();
    peer->steps = message->steps;
    peer->activity = message->activity;
    peer->unwatched = message->unwatched;
    watchdog.peer_is_done[rank] = message->done;
    if (message->failed)
        record(&message->error, rank == 0 && watchdog.group->rank != 0);
}

static void answer(int rank, bool all_done)
{
    WatchdogMessage state = own_state();
    state.done = all_done && !state.failed;
    watchdog.dismissals += state.done;
    send_to(rank, &state);
}

static void read_messages(bool all_done)
{
    for (;;) {
        int sender;
        WatchdogMessage message;
        Error err;
        if (!watchdog.module->receive(&sender, &message, sizeof message, &err))
            blame(watchdog.group->rank, err);
        if (sender < 0)
            return;
        remember(sender, &message);
        if (message.printing)
            watchdog.printed = true;
        else if (watchdog.group->rank == 0)
            answer(sender, all_done);
        else
            watchdog.may_send = true;
    }
}

static void check_silence(int rank)
{
    Error cause;
    if (!stall_check_heartbeat(&watchdog.silence[rank], &watchdog.peers[rank],
                               watchdog.timeout_seconds, "frozen or out of reach", &cause))
        blame(rank, cause);
}

static void check_progress(void)
{
    int size = watchdog.group->size;
    /* A silent rank is about to be reported as frozen, which says more. */
    for (int rank = 0; rank < size; rank++)
        if (watchdog.silence[rank].seconds > watchdog.timeout_seconds / 2)
            return;
    int culprit;
    Error cause;
    if (!stall_check_progress(&culprit, &watchdog.stall, watchdog.peers, size,
                              watchdog.timeout_seconds, &cause))
        blame(culprit, cause);
}

/* Each of these two returns whether the watchdog is finished. */
static bool tick_on_rank_0(void)
{
    WatchdogMessage state = own_state();
    remember(0, &state);
    bool all_done = true;
    for (int rank = 0; rank < watchdog.group->size; rank++)
        all_done &= watchdog.peer_is_done[rank];
    read_messages(all_done);
    for (int rank = 1; rank < watchdog.group->size; rank++)
        check_silence(rank);
    check_progress();
    return watchdog.dismissals == watchdog.group->size - 1;
}

static bool tick_on_other_rank(void)
{
    read_messages(false);
    if (watchdog.peer_is_done[0])
        return true;
    if (watchdog.may_send) {
        WatchdogMessage state = own_state();
        send_to(0, &state);
        watchdog.may_send = false;
    }
    check_silence(0);
    return false;
}

static void *run_watchdog(void *unused)
{
    bool (*tick)(void) = watchdog.group->rank == 0 ? tick_on_rank_0 : tick_on_other_rank;
    while (!tick()) {
        /* The launcher sees this too, but may end rank 0 without telling it why. */
        if (watchdog.neighbour >= 0 && !member_exists(&watchdog.members[watchdog.neighbour]))
            blame(watchdog.neighbour,
                  (Error){ERROR_RUN, "its process has crashed or was killed, as happens when the "
                                     "host runs out of memory"});
        system_sleep(tick_seconds);
    }
    watchdog.dismissed = true;
    return unused;
}

static int find_neighbour(const ProcessGroup *group, const Member *members)
{
    for (int distance = 1; distance < group->size; distance++) {
        int rank = (group->rank + distance) % group->size;
        /* In a container of its own, it cannot be seen. */
        if (members[rank].host_leader == members[group->rank].host_leader)
            return member_exists(&members[rank]) ? rank : -1;
    }
    return -1;
}

bool watchdog_start(const MpiModule *module, const ProcessGroup *group, const Member *members,
                    Error *err)
{
    watchdog.module = module;
    watchdog.group = group;
    watchdog.members = members;
    watchdog.neighbour = find_neighbour(group, members);
    watchdog.timeout_seconds = INFINITY;
    watchdog.may_send = true;
    watchdog.own.unwatched = true;
    for (int rank = 0; rank < group->size; rank++)
        watchdog.peers[rank].unwatched = true;
    return thread_start(NULL, run_watchdog, NULL, err);
}

void watchdog_set_timeout(double seconds)
{
    watchdog.timeout_seconds = seconds;
}

bool watchdog_await_all(Error *err)
{
    watchdog.own.unwatched = true;
    watchdog.done = true;
    while (!watchdog.dismissed) {
        if (!watchdog_healthy(NULL, err))
            return false;
        system_sleep(tick_seconds);
    }
    return true;
}

void watchdog_await_turn(int place, Error *failure)
{
    double turn = place ? grace_seconds + (place - 1) * turn_seconds : 0;
    StallClock waited = {0};
    while (stall_seconds(&waited, watchdog.printed) < (watchdog.printed ? ending_seconds : turn))
        system_sleep(tick_seconds);
    if (watchdog.printed)
        watchdog.module->abort_all(1);
    WatchdogMessage state = own_state();
    state.done = false;
    state.printing = true;
    for (int rank = 0; rank < watchdog.group->size; rank++)
        if (rank != watchdog.group->rank)
            send_to(rank, &state);
    /* The thread moves the messages on meanwhile. */
    system_sleep(turn_seconds / 2);
    *failure = state.error;
}
