#include "parallel/stall.h"

void stall_note(RankProgress *progress, Activity activity)
{
    progress->steps += activity == ACTIVITY_STEP;
    progress->activity++;
    progress->unwatched = activity == ACTIVITY_WATCHDOG_OFF;
}

bool stall_check_heartbeat(StallClock *clock, const RankProgress *rank, double timeout,
                           const char *state, Error *err)
{
    return stall_seconds(clock, rank->heartbeats) <= timeout ||
           fail(err, "its process has been %s for %g s (parallel.timeout)", state, timeout);
}

/* A waiting rank keeps polling, so one that has stopped polling is what the others wait for. Step
 * counts alone cannot tell, as a GPU's rank queues steps ahead. */
static int find_culprit(const RankProgress *ranks, int size, double timeout)
{
    int quietest = 0;
    int slowest = 0;
    for (int rank = 0; rank < size; rank++) {
        if (ranks[rank].last_polled < ranks[quietest].last_polled)
            quietest = rank;
        if (ranks[rank].steps < ranks[slowest].steps)
            slowest = rank;
    }
    return system_seconds() - ranks[quietest].last_polled > timeout / 2 ? quietest : slowest;
}

bool stall_check_progress(int *culprit, StallClock *clock, const RankProgress *ranks, int size,
                          double timeout, Error *err)
{
    uint64_t activity = 0;
    for (int rank = 0; rank < size; rank++) {
        activity += ranks[rank].activity;
        if (ranks[rank].unwatched)
            *clock = (StallClock){0};
    }
    if (stall_seconds(clock, activity) <= timeout)
        return true;
    *culprit = find_culprit(ranks, size, timeout);
    return fail(err,
                "no rank has made progress for %g s, and the others wait for this one; "
                "if it is only slow, raise parallel.timeout",
                timeout);
}
