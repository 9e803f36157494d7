#include "parallel/mpi/watchdog.h"

#include "base/os/system.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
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
    uint64_t steps; /* points passed that all ranks pass */
    uint64_t activity;
    bool unwatched;
    bool done; /* from rank 0: all are */
    bool failed;
    bool printing; /* goes to all ranks, unasked */
    Error error;
} WatchdogMessage;

typedef struct Peer {
    uint64_t messages;
    StallClock silence;
    uint64_t steps;
    uint64_t activity;
    bool unwatched;
    bool done;
} Peer;

static struct {
    const MpiModule *module;
    const ProcessGroup *group;
    const Member *members;
    int neighbour; /* the next rank on this host, whose process this one watches; or -1 */
    _Atomic double timeout_seconds;

    atomic_ullong steps;
    atomic_ullong activity;
    atomic_bool unwatched;
    atomic_bool done;
    atomic_bool dismissed; /* all are done, and no message is under way */
    atomic_bool printed;   /* by another rank */

    pthread_mutex_t mutex; /* guards `error` */
    atomic_bool failed;
    Error error;

    /* The thread's own. */
    Peer peers[MAX_RANKS];
    StallClock progress;
    int dismissals;
    bool may_send;
} watchdog = {.mutex = PTHREAD_MUTEX_INITIALIZER, .unwatched = true, .may_send = true};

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
    watchdog.steps += activity == ACTIVITY_STEP;
    watchdog.activity++;
    watchdog.unwatched = activity == ACTIVITY_UNWATCHED;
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
    WatchdogMessage state = {watchdog.steps, watchdog.activity, watchdog.unwatched,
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
    Peer *peer = &watchdog.peers[rank];
    *peer = (Peer){peer->messages + 1, peer->silence,      message->steps,
                   message->activity,  message->unwatched, message->done};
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
    Peer *peer = &watchdog.peers[rank];
    if (stall_seconds(&peer->silence, peer->messages) <= watchdog.timeout_seconds)
        return;
    Error cause;
    error_set(&cause, ERROR_RUN,
              "its process has been frozen or out of reach for %g s (parallel.timeout)",
              watchdog.timeout_seconds);
    blame(rank, cause);
}

static void check_progress(void)
{
    uint64_t activity = 0;
    int hindmost = 0;
    for (int rank = 0; rank < watchdog.group->size; rank++) {
        const Peer *peer = &watchdog.peers[rank];
        activity += peer->activity;
        if (peer->unwatched || !peer->messages)
            watchdog.progress = (StallClock){0};
        /* It is about to be named as frozen, which says more. */
        if (peer->silence.seconds > watchdog.timeout_seconds / 2)
            return;
        if (peer->steps < watchdog.peers[hindmost].steps)
            hindmost = rank;
    }
    if (stall_seconds(&watchdog.progress, activity) <= watchdog.timeout_seconds)
        return;
    Error cause;
    error_set(&cause, ERROR_RUN,
              "no rank has made progress for %g s, and none is further behind than this one; if it "
              "is only slow, raise parallel.timeout",
              watchdog.timeout_seconds);
    blame(hindmost, cause);
}

/* Each of these two returns whether the watch is over. */
static bool lead(void)
{
    WatchdogMessage state = own_state();
    remember(0, &state);
    bool all_done = true;
    for (int rank = 0; rank < watchdog.group->size; rank++)
        all_done &= watchdog.peers[rank].done;
    read_messages(all_done);
    for (int rank = 1; rank < watchdog.group->size; rank++)
        check_silence(rank);
    check_progress();
    return watchdog.dismissals == watchdog.group->size - 1;
}

static bool follow(void)
{
    read_messages(false);
    if (watchdog.peers[0].done)
        return true;
    if (watchdog.may_send) {
        WatchdogMessage state = own_state();
        send_to(0, &state);
        watchdog.may_send = false;
    }
    check_silence(0);
    return false;
}

static void *keep_watchdog(void *unused)
{
    while (!(watchdog.group->rank == 0 ? lead() : follow())) {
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
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, keep_watchdog, NULL);
    if (cause)
        return fail(err, "cannot start a thread: %s", strerror(cause));
    pthread_detach(thread);
    return true;
}

void watchdog_set_timeout(double seconds)
{
    watchdog.timeout_seconds = seconds;
}

bool watchdog_await_all(Error *err)
{
    watchdog.unwatched = true;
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
