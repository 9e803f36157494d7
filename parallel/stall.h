/* Stall detection, for every kind of process group. A rank is frozen when its process sends no
 * heartbeat, and the group is stalled when all processes live but no rank makes progress. */
#pragma once

#include "base/os/system.h"
#include "parallel/process_group.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { CACHE_LINE = 64 };

typedef struct RankProgress {
    alignas(CACHE_LINE) atomic_ullong steps; /* ACTIVITY_STEP notes */
    atomic_ullong activity;                  /* all notes */
    atomic_ullong heartbeats;
    _Atomic double last_polled; /* when it last checked on the other ranks */
    atomic_bool unwatched;
} RankProgress;

void stall_note(RankProgress *progress, Activity activity);

/* Fails once the rank's heartbeats have stopped for `timeout` seconds. `state` is "frozen", or what
 * else that may mean. */
bool stall_check_heartbeat(StallClock *clock, const RankProgress *rank, double timeout,
                           const char *state, Error *err);

/* Fails once no rank has made progress for `timeout` seconds, and then sets `culprit`. */
bool stall_check_progress(int *culprit, StallClock *clock, const RankProgress *ranks, int size,
                          double timeout, Error *err);
