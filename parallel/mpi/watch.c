#include "parallel/mpi/watch.h"

#include "base/system.h"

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
typedef struct Message {
    uint64_t steps; /* points passed that all ranks pass */
    uint64_t activity;
    bool excused;
    bool done; /* from rank 0: all are */
    bool failed;
    bool printing; /* goes to all ranks, unasked */
    Error error;
} Message;

typedef struct Peer {
    uint64_t messages;
    StallClock silence;
    uint64_t steps;
    uint64_t activity;
    bool excused;
    bool done;
} Peer;

static struct {
    const MpiModule *module;
    const Team *team;
    const Member *members;
    int neighbour; /* the next rank on this host, whose process this one watches; or -1 */
    _Atomic double timeout_seconds;

    atomic_ullong steps;
    atomic_ullong activity;
    atomic_bool excused;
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
} watch = {.mutex = PTHREAD_MUTEX_INITIALIZER, .excused = true, .may_send = true};

static void record(const Error *failure, bool overrules)
{
    pthread_mutex_lock(&watch.mutex);
    if (!watch.failed || overrules)
        watch.error = *failure;
    watch.failed = true;
    pthread_mutex_unlock(&watch.mutex);
}

static void blame(int rank, Error cause)
{
    error_prefix(&cause, "rank %d on %s", rank, watch.members[rank].host);
    record(&cause, false);
}

bool watch_healthy(Team *team, Error *err)
{
    (void)team;
    if (!watch.failed)
        return true;
    pthread_mutex_lock(&watch.mutex);
    *err = watch.error;
    pthread_mutex_unlock(&watch.mutex);
    return false;
}

void watch_note(Team *team, Activity activity)
{
    (void)team;
    watch.steps += activity == ACTIVITY_STEP;
    watch.activity++;
    watch.excused = activity == ACTIVITY_EXCUSED;
}

void watch_report(Team *team, Error *err)
{
    /* Input that rank 0 refuses is wrong everywhere. Another rank's may be its host's alone. */
    if (team->rank == 0 && err->kind == ERROR_INPUT)
        record(err, true);
    else
        blame(team->rank, *err);
    watch_healthy(team, err);
}

static Message own_state(void)
{
    Message state = {watch.steps, watch.activity, watch.excused, .done = watch.done};
    state.failed = !watch_healthy(NULL, &state.error);
    return state;
}

static void send_to(int rank, const Message *message)
{
    size_t bytes = offsetof(Message, error.message) + strlen(message->error.message) + 1;
    Error err;
    if (!watch.module->send(rank, message, (int)bytes, &err))
        blame(watch.team->rank, err);
}

static void remember(int rank, const Message *message)
{
    Peer *peer = &watch.peers[rank];
    *peer = (Peer){peer->messages + 1, peer->silence,    message->steps,
                   message->activity,  message->excused, message->done};
    if (message->failed)
        record(&message->error, rank == 0 && watch.team->rank != 0);
}

static void answer(int rank, bool all_done)
{
    Message state = own_state();
    state.done = all_done && !state.failed;
    watch.dismissals += state.done;
    send_to(rank, &state);
}

static void read_messages(bool all_done)
{
    for (;;) {
        int sender;
        Message message;
        Error err;
        if (!watch.module->receive(&sender, &message, sizeof message, &err))
            blame(watch.team->rank, err);
        if (sender < 0)
            return;
        remember(sender, &message);
        if (message.printing)
            watch.printed = true;
        else if (watch.team->rank == 0)
            answer(sender, all_done);
        else
            watch.may_send = true;
    }
}

static void check_silence(int rank)
{
    Peer *peer = &watch.peers[rank];
    if (stall_seconds(&peer->silence, peer->messages) <= watch.timeout_seconds)
        return;
    Error cause;
    error_set(&cause, ERROR_RUN,
              "its process has been frozen or out of reach for %g s (parallel.timeout)",
              watch.timeout_seconds);
    blame(rank, cause);
}

static void check_progress(void)
{
    uint64_t activity = 0;
    int hindmost = 0;
    for (int rank = 0; rank < watch.team->size; rank++) {
        const Peer *peer = &watch.peers[rank];
        activity += peer->activity;
        if (peer->excused || !peer->messages)
            watch.progress = (StallClock){0};
        /* It is about to be named as frozen, which says more. */
        if (peer->silence.seconds > watch.timeout_seconds / 2)
            return;
        if (peer->steps < watch.peers[hindmost].steps)
            hindmost = rank;
    }
    if (stall_seconds(&watch.progress, activity) <= watch.timeout_seconds)
        return;
    Error cause;
    error_set(&cause, ERROR_RUN,
              "no rank has made progress for %g s, and none is further behind than this one; if it "
              "is only slow, raise parallel.timeout",
              watch.timeout_seconds);
    blame(hindmost, cause);
}

/* Each of these two returns whether the watch is over. */
static bool lead(void)
{
    Message state = own_state();
    remember(0, &state);
    bool all_done = true;
    for (int rank = 0; rank < watch.team->size; rank++)
        all_done &= watch.peers[rank].done;
    read_messages(all_done);
    for (int rank = 1; rank < watch.team->size; rank++)
        check_silence(rank);
    check_progress();
    return watch.dismissals == watch.team->size - 1;
}

static bool follow(void)
{
    read_messages(false);
    if (watch.peers[0].done)
        return true;
    if (watch.may_send) {
        Message state = own_state();
        send_to(0, &state);
        watch.may_send = false;
    }
    check_silence(0);
    return false;
}

static void *keep_watch(void *unused)
{
    while (!(watch.team->rank == 0 ? lead() : follow())) {
        /* The launcher sees this too, but may end rank 0 without telling it why. */
        if (watch.neighbour >= 0 && !member_exists(&watch.members[watch.neighbour]))
            blame(watch.neighbour,
                  (Error){ERROR_RUN, "its process has crashed or was killed, as happens when the "
                                     "host runs out of memory"});
        system_sleep(tick_seconds);
    }
    watch.dismissed = true;
    return unused;
}

static int find_neighbour(const Team *team, const Member *members)
{
    for (int distance = 1; distance < team->size; distance++) {
        int rank = (team->rank + distance) % team->size;
        /* In a container of its own, it cannot be seen. */
        if (members[rank].host_leader == members[team->rank].host_leader)
            return member_exists(&members[rank]) ? rank : -1;
    }
    return -1;
}

bool watch_start(const MpiModule *module, const Team *team, const Member *members, Error *err)
{
    watch.module = module;
    watch.team = team;
    watch.members = members;
    watch.neighbour = find_neighbour(team, members);
    watch.timeout_seconds = INFINITY;
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, keep_watch, NULL);
    if (cause)
        return fail(err, "cannot start a thread: %s", strerror(cause));
    pthread_detach(thread);
    return true;
}

void watch_set_timeout(double seconds)
{
    watch.timeout_seconds = seconds;
}

bool watch_await_all(Error *err)
{
    watch.excused = true;
    watch.done = true;
    while (!watch.dismissed) {
        if (!watch_healthy(NULL, err))
            return false;
        system_sleep(tick_seconds);
    }
    return true;
}

void watch_await_turn(int place, Error *failure)
{
    double turn = place ? grace_seconds + (place - 1) * turn_seconds : 0;
    StallClock waited = {0};
    while (stall_seconds(&waited, watch.printed) < (watch.printed ? ending_seconds : turn))
        system_sleep(tick_seconds);
    if (watch.printed)
        watch.module->abort_all(1);
    Message state = own_state();
    state.done = false;
    state.printing = true;
    for (int rank = 0; rank < watch.team->size; rank++)
        if (rank != watch.team->rank)
            send_to(rank, &state);
    /* The thread moves the messages on meanwhile. */
    system_sleep(turn_seconds / 2);
    *failure = state.error;
}
