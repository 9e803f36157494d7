/* The ranks of one run, as one of them sees the others: barriers, small broadcasts
 * and failure. Tensors travel by a Transport. */
#pragma once

#include "base/error.h"

enum { MAX_RANKS = 4096 };

typedef struct ProcessGroup {
    int rank;
    int size;
    int local_rank; /* among the ranks of this host */
    int local_size;
    const struct ProcessGroupKind *kind;
} ProcessGroup;

typedef enum Activity {
    ACTIVITY_STEP,         /* a point that every rank passes */
    ACTIVITY_WORKING,      /* progress of this rank's own; ends ACTIVITY_WATCHDOG_OFF */
    ACTIVITY_WATCHDOG_OFF, /* loading or saving, which may take any time */
} Activity;

typedef struct ProcessGroupKind {
    bool (*barrier)(ProcessGroup *group, Error *err);
    bool (*broadcast)(ProcessGroup *group, void *data, size_t bytes, Error *err);
    bool (*share)(void **memory, ProcessGroup *group, size_t bytes, Error *err);
    bool (*healthy)(ProcessGroup *group, Error *err);
    void (*note)(ProcessGroup *group, Activity activity);
    void (*report)(ProcessGroup *group, Error *err);
} ProcessGroupKind;

/* All ranks call these three in the same order. */
bool group_barrier(ProcessGroup *group, Error *err);
/* Gives every rank the bytes of rank 0. */
bool group_broadcast(ProcessGroup *group, void *data, size_t bytes, Error *err);
/* One zeroed buffer for all the ranks of a host, which lasts as long as the group. Its pages
 * are not yet committed: see shared_map. */
bool group_share(void **memory, ProcessGroup *group, size_t bytes, Error *err);

/* False once waiting for the others is hopeless: a rank has failed, or has stalled for too long.
 * Cheap enough to poll. Every wait on another rank must poll it. */
bool group_healthy(ProcessGroup *group, Error *err);

/* Tells the others that this rank has not stalled. */
void group_heartbeat(ProcessGroup *group, Activity activity);

/* Ends the other ranks' waits. `err` becomes the group's first failure, with its rank. */
void group_fail(ProcessGroup *group, Error *err);
