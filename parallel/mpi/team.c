#include "parallel/mpi/team.h"

#include "base/shared_memory.h"
#include "base/system.h"
#include "parallel/mpi/load.h"
#include "parallel/mpi/watch.h"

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

static MpiTeam process_team;
static int failure_status;

MpiTeam *mpi_team(void)
{
    return process_team.team.kind ? &process_team : NULL;
}

bool mpi_team_wait(MpiTeam *self, Error *err)
{
    team_note(&self->team, ACTIVITY_STEP);
    for (double start = system_seconds();;) {
        bool done;
        if (!team_healthy(&self->team, err) || !self->module->poll(&done, err))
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

bool mpi_team_gather(void *all, MpiTeam *self, const void *own, int bytes, Error *err)
{
    size_t total = (size_t)bytes * self->team.size;
    assert(total <= WINDOW_BYTES);
    memcpy(self->window + (size_t)bytes * self->team.rank, own, bytes);
    if (!self->module->gather(self->window, bytes, bytes, err) || !mpi_team_wait(self, err))
        return false;
    memcpy(all, self->window, total);
    return true;
}

static bool barrier(Team *team, Error *err)
{
    MpiTeam *self = (MpiTeam *)team;
    return self->module->barrier(err) && mpi_team_wait(self, err);
}

static bool broadcast(Team *team, void *data, size_t bytes, Error *err)
{
    MpiTeam *self = (MpiTeam *)team;
    for (size_t done = 0; done < bytes; done += WINDOW_BYTES) {
        int piece = (int)smaller((int64_t)(bytes - done), WINDOW_BYTES);
        if (team->rank == 0)
            memcpy(self->window, (char *)data + done, piece);
        if (!self->module->broadcast(self->window, piece, 0, err) || !mpi_team_wait(self, err))
            return false;
        if (team->rank != 0)
            memcpy((char *)data + done, self->window, piece);
    }
    return true;
}

/* The barrier keeps the file open until the whole host has mapped it. */
static bool share(void **memory, Team *team, size_t bytes, Error *err)
{
    MpiTeam *self = (MpiTeam *)team;
    int leader = self->world.host_leader;
    bool leads = team->rank == leader;
    int file = -1;
    int files[MAX_RANKS];
    bool shared = (!leads || shared_file_new(&file, err)) &&
                  mpi_team_gather(files, self, &file, sizeof file, err) &&
                  (leads || member_open_file(&file, &self->members[leader], files[leader], err)) &&
                  shared_map(memory, file, 0, bytes, err) && barrier(team, err);
    if (file >= 0)
        close(file);
    return shared;
}

static bool meet(MpiTeam *self, const Launcher *launcher, Error *err)
{
    static const TeamKind kind = {barrier,       broadcast,  share,
                                  watch_healthy, watch_note, watch_report};
    if (!module_start(&self->module, &self->world, launcher, err))
        return false;
    Team *team = &self->team;
    *team = (Team){self->world.rank, self->world.size, .kind = &kind};
    Member own = member_describe(self->world.host_leader);
    if (!mpi_team_gather(self->members, self, &own, sizeof own, err))
        return false;
    for (int rank = 0; rank < team->size; rank++) {
        bool here = self->members[rank].host_leader == own.host_leader;
        team->host_size += here;
        team->host_rank += here && rank < team->rank;
    }
    team_note(team, ACTIVITY_EXCUSED);
    return watch_start(self->module, team, self->members, err);
}

bool mpi_team_join(Team **team, Error *err)
{
    Launcher launcher = launcher_find();
    if (launcher.size <= 1)
        return true;
    if (meet(&process_team, &launcher, err)) {
        *team = &process_team.team;
        return true;
    }
    process_team.team.kind = NULL;
    /* The tasks cannot talk, and most likely all have the same to say. */
    if (launcher.rank != 0)
        system_sleep(start_grace_seconds);
    return false;
}

static void end_all_ranks(void)
{
    process_team.module->abort_all(failure_status);
}

bool mpi_team_leave(MpiTeam *self, Error *failure)
{
    Error first;
    if (failure) {
        team_fail(&self->team, failure);
    } else if (watch_await_all(&first)) {
        self->module->finish();
        return false;
    }
    /* A rank that was to report success cannot print a failure, so it comes last. */
    watch_await_turn(self->team.rank + (failure ? 0 : self->team.size), &first);
    failure_status = first.kind == ERROR_INPUT ? STATUS_WRONG_INPUT : STATUS_FAILED;
    atexit(end_all_ranks);
    if (failure)
        *failure = first;
    return true;
}
