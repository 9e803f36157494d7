/* A process group on one host, of threads or of processes, which synchronise in shared memory. */
#pragma once

#include "base/arena.h"
#include "parallel/stall.h"

typedef struct SharedGroup SharedGroup;

/* `descriptor` is a shared file for processes, or -1 for threads. */
bool shared_group_new(SharedGroup **shared_group, int descriptor, int size, double timeout_seconds,
                      Error *err);
/* The group that another process made in this file. */
bool shared_group_open(SharedGroup **shared_group, int descriptor, Error *err);
void shared_group_free(SharedGroup *shared_group);

/* Ends every rank's wait. Only the first failure is kept. */
void shared_group_fail(SharedGroup *shared_group, int rank, const Error *cause);
/* False if there has been a failure; `err` is then the first, and names its rank. */
bool shared_group_succeeded(SharedGroup *shared_group, Error *err);

RankProgress *shared_group_progress(SharedGroup *shared_group, int rank);

/* One rank's handle on the group. */
typedef struct SharedGroupMember {
    ProcessGroup group;
    SharedGroup *shared_group;
    int descriptor;
    int64_t file_end;
    StallClock stall;
    Arena arena;
    struct SharedMapping *mappings;
    int mapping_count;
} SharedGroupMember;

SharedGroupMember shared_group_join(SharedGroup *shared_group, int descriptor, int rank);
/* With threads, this frees what they shared, so it comes after all have finished. */
void shared_group_leave(SharedGroupMember *member);
bool shared_group_has_left(SharedGroup *shared_group, int rank);
