/* A write sets a file's modification time before it changes any byte. So if the time is the old one
 * after a read, the bytes were the old ones. */
#include "data/read_guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

enum { MOST_PENDING = 32 };

typedef struct ReadGuard {
    sigjmp_buf escape;
    const DataFile *pending[MOST_PENDING]; /* read since they were last checked */
    int pending_count;
    const DataFile *volatile latest;
    bool changed;
    Error change;
} ReadGuard;

static _Thread_local ReadGuard *active;
static struct sigaction previous_action;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (active && info->si_code == BUS_ADRERR)
        siglongjmp(active->escape, 1);
    sigaction(number, &previous_action, NULL);
    raise(number);
}

static void catch_bus_errors(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &previous_action);
}

/* The jump restores no mask, since saving one would cost every micro-batch a system call. */
static void unblock_bus_errors(void)
{
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
}

static void check_pending(ReadGuard *guard)
{
    for (int i = 0; i < guard->pending_count && !guard->changed; i++)
        guard->changed = !data_file_check(guard->pending[i], &guard->change);
    guard->pending_count = 0;
}

void read_guard_note(const DataFile *file)
{
    ReadGuard *guard = active;
    if (!guard || file == guard->latest)
        return;
    guard->latest = file;
    for (int i = 0; i < guard->pending_count; i++)
        if (guard->pending[i] == file)
            return;
    if (guard->pending_count == MOST_PENDING)
        check_pending(guard);
    guard->pending[guard->pending_count++] = file;
}

static bool explain_bus_error(const DataFiles *files, const DataFile *latest, Error *err)
{
    if (!data_files_check(files, err))
        return false;
    return fail(err, "cannot read %s: the system failed to load a page of it; check its disk",
                latest ? latest->path : "a file of the data");
}

bool read_guard_run(const DataFiles *files, GuardedWork *work, void *subject, Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    ReadGuard guard;
    guard.pending_count = 0;
    guard.latest = NULL;
    guard.changed = false;
    if (sigsetjmp(guard.escape, false)) {
        active = NULL;
        unblock_bus_errors();
        return explain_bus_error(files, guard.latest, err);
    }
    active = &guard;
    bool done = work(subject, err);
    active = NULL;
    /* A change comes first, as it may be why the work failed. */
    check_pending(&guard);
    if (guard.changed)
        *err = guard.change;
    return done && !guard.changed;
}
