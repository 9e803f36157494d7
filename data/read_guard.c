/* A write sets a file's modification time before it changes any byte. So if the time is the old one
 * after a read, the bytes were the old ones. */
#include "data/read_guard.h"

#include "base/os/signals.h"

enum { MOST_PENDING = 32 };

typedef struct ReadGuard {
    GuardedWork *work;
    void *subject;
    Error *err;
    bool done;
    const DataFile *pending[MOST_PENDING]; /* read since they were last checked */
    int pending_count;
    const DataFile *volatile latest;
    bool changed;
    Error change;
} ReadGuard;

static _Thread_local ReadGuard *active;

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

static void do_work(void *context)
{
    ReadGuard *guard = context;
    guard->done = guard->work(guard->subject, guard->err);
}

bool read_guard_run(const DataFiles *files, GuardedWork *work, void *subject, Error *err)
{
    ReadGuard guard = {work, subject, .err = err};
    active = &guard;
    bool returned = catch_page_errors(do_work, &guard);
    active = NULL;
    if (!returned)
        return explain_bus_error(files, guard.latest, err);
    /* A change comes first, as it may be why the work failed. */
    check_pending(&guard);
    if (guard.changed)
        *err = guard.change;
    return guard.done && !guard.changed;
}
