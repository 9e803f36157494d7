/* The ranks of one run, as one of them sees the others: enough to meet, to hand over a few bytes
 * and to fail together. Tensors travel by a Transport. */
#pragma once

#include "base/error.h"

enum { MAX_RANKS = 4096 };

typedef struct Team {
    int rank;
    int size;
    int host_rank; /* among the ranks of this host */
    int host_size;
    const struct TeamKind *kind;
} Team;

typedef enum Activity {
    ACTIVITY_STEP,    /* a point that every rank passes */
    ACTIVITY_WORKING, /* progress of this rank's own; ends an excuse */
    ACTIVITY_EXCUSED, /* loading or saving, which may take any time */
} Activity;

typedef struct TeamKind {
    bool (*barrier)(Team *team, Error *err);
    bool (*broadcast)(Team *team, void *data, size_t bytes, Error *err);
    bool (*share)(void **memory, Team *team, size_t bytes, Error *err);
    bool (*healthy)(Team *team, Error *err);
    void (*note)(Team *team, Activity activity);
    void (*report)(Team *team, Error *err);
} TeamKind;

/* All ranks call these three in the same order. */
bool team_barrier(Team *team, Error *err);
/* Gives every rank the bytes of rank 0. */
bool team_broadcast(Team *team, void *data, size_t bytes, Error *err);
/* One zeroed block for all the ranks of a host, which lasts as long as the team. It is as
 * shared_map leaves it. */
bool team_share(void **memory, Team *team, size_t bytes, Error *err);

/* False once waiting for the others is hopeless: a rank has failed, or has stalled for too long.
 * Cheap enough to poll. Every wait on another rank must poll it. */
bool team_healthy(Team *team, Error *err);

/* Tells the others that this rank has not stalled. */
void team_note(Team *team, Activity activity);

/* Ends the other ranks' waits. `err` becomes the team's first failure, with its rank. */
void team_fail(Team *team, Error *err);

/* Times how long a counter has stood still. Time in which the observer did not run is left out, so
 * suspending a whole job is no stall. A zeroed one is ready. */
typedef struct StallClock {
    uint64_t count;
    double checked;
    double seconds;
} StallClock;

double stall_seconds(StallClock *clock, uint64_t count);
