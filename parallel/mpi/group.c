#include "parallel/mpi/group.h"

#include "base/os/shared_memory.h"
#include "base/os/system.h"
#include "parallel/mpi/load.h"
#include "parallel/mpi/watchdog.h"

#include <assert.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STATUS_FAILED = 1, STATUS_WRONG_INPUT = 2 };

static const double spin_seconds = 300e-6;
/* MPI moves data only while it is polled, so naps are a small part of the wait so far. */
static const double nap_fraction = 1.0 / 32;
static const double longest_nap_seconds = 2e-3;
/* Time for the launcher to end the other tasks after the first has failed to start. */
static const double start_grace_seconds = 3;

static MpiGroup process_group;
static int failure_status;

MpiGroup *mpi_group(void)
{
    return process_group.group.kind ? &process_group : NULL;
}

bool mpi_group_wait(MpiGroup *self, Error *err)
{
    group_heartbeat(&self->group, ACTIVITY_STEP);
    for (double start = system_seconds();;) {
        bool done;
        if (!group_healthy(&self->group, err) || !self->module->poll(&done, err))
            return false;
        if (done)
            return true;
        double waited = system_seconds() - start;
        if (waited < spin_seconds)
            sched_yield();
        else
            system_sleep(fmin(waited * nap_fraction, longest_nap_seconds));
    }
}

bool mpi_group_gather(void *all, MpiGroup *self, const void *own, int bytes, Error *err)
{
    size_t total = (size_t)bytes * self->group.size;
    assert(total <= WINDOW_BYTES);
    memcpy(self->window + (size_t)bytes * self->group.rank, own, bytes);
    if (!self->module->gather(self->window, bytes, bytes, err) || !mpi_group_wait(self, err))
        return false;
    memcpy(all, self->window, total);
    return true;
}

static bool barrier(ProcessGroup *group, Error *err)
{
    MpiGroup *self = (MpiGroup *)group;
    return self->module->barrier(err) && mpi_group_wait(self, err);
}

static bool broadcast(ProcessGroup *group, void *data, size_t bytes, Error *err)
{
    MpiGroup *self = (MpiGroup *)group;
    for (size_t done = 0; done < bytes; done += WINDOW_BYTES) {
        int piece = (int)smaller((int64_t)(bytes - done), WINDOW_BYTES);
        if (group->rank == 0)
            memcpy(self->window, (char *)data + done, piece);
        if (!self->module->broadcast(self->window, piece, 0, err) || !mpi_group_wait(self, err))
            return false;
        if (group->rank != 0)
            memcpy((char *)data + done, self->window, piece);
    }
    return true;
}

/* The barrier keeps the file open until the whole host has mapped it. */
static bool share(void **memory, ProcessGroup *group, size_t bytes, Error *err)
{
    MpiGroup *self = (MpiGroup *)group;
    int leader = self->world.host_leader;
    bool leads = group->rank == leader;
    int file = -1;
    int files[MAX_RANKS];
    bool shared = !leads || shared_file_new(&file, err);
    shared = shared && mpi_group_gather(files, self, &file, sizeof file, err);
    if (shared && !leads)
        shared = shared_file_open(&file, self->members[leader].process, files[leader], err);
    shared = shared && shared_map(memory, file, 0, bytes, err) && barrier(group, err);
    if (file >= 0)
        shared_file_close(file);
    return shared;
}

static bool start_group(MpiGroup *self, const Launcher *launcher, Error *err)
{
    static const ProcessGroupKind kind = {barrier,          broadcast,     share,
                                          watchdog_healthy, watchdog_note, watchdog_report};
    if (!module_start(&self->module, &self->world, launcher, err))
        return false;
    ProcessGroup *group = &self->group;
    *group = (ProcessGroup){self->world.rank, self->world.size, .kind = &kind};
    Member own = member_describe(self->world.host_leader);
    if (!mpi_group_gather(self->members, self, &own, sizeof own, err))
        return false;
    for (int rank = 0; rank < group->size; rank++) {
        bool here = self->members[rank].host_leader == own.host_leader;
        group->local_size += here;
        group->local_rank += here && rank < group->rank;
    }
    group_heartbeat(group, ACTIVITY_WATCHDOG_OFF);
    return watchdog_start(self->module, group, self->members, err);
}

bool mpi_group_join(ProcessGroup **group, Error *err)
{
    Launcher launcher = launcher_find();
    if (launcher.size <= 1)
        return true;
    if (start_group(&process_group, &launcher, err)) {
        *group = &process_group.group;
        return true;
    }
    process_group.group.kind = NULL;
    /* The tasks cannot talk, and most likely all have the same to say. */
    if (launcher.rank != 0)
        system_sleep(start_grace_seconds);
    return false;
}

static void end_all_ranks(void)
{
    process_group.module->abort_all(failure_status);
}

bool mpi_group_leave(MpiGroup *self, Error *failure)
{
    Error first;
    if (failure) {
        group_fail(&self->group, failure);
    } else if (watchdog_await_all(&first)) {
        self->module->finish();
        return false;
    }
    /* A rank that was to report success cannot print a failure, so it comes last. */
    watchdog_await_turn(self->group.rank + (failure ? 0 : self->group.size), &first);
    failure_status = first.kind == ERROR_INPUT ? STATUS_WRONG_INPUT : STATUS_FAILED;
    atexit(end_all_ranks);
    if (failure)
        *failure = first;
    return true;
}
