#include "parallel/team.h"

#include "base/system.h"

#include <math.h>

/* Observers look far more often than this. */
static const double longest_gap_seconds = 0.5;

bool team_barrier(Team *team, Error *err)
{
    return team->kind->barrier(team, err);
}

bool team_broadcast(Team *team, void *data, size_t bytes, Error *err)
{
    return team->size == 1 || team->kind->broadcast(team, data, bytes, err);
}

bool team_share(void **memory, Team *team, size_t bytes, Error *err)
{
    return team->kind->share(memory, team, bytes, err);
}

bool team_healthy(Team *team, Error *err)
{
    return team->kind->healthy(team, err);
}

void team_note(Team *team, Activity activity)
{
    team->kind->note(team, activity);
}

void team_fail(Team *team, Error *err)
{
    team->kind->report(team, err);
}

double stall_seconds(StallClock *clock, uint64_t count)
{
    double now = system_seconds();
    bool still = clock->checked > 0 && count == clock->count;
    clock->seconds = still ? clock->seconds + fmin(now - clock->checked, longest_gap_seconds) : 0;
    clock->count = count;
    clock->checked = now;
    return clock->seconds;
}
