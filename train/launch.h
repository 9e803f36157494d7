/* How this process takes part in a run: with a thread for each rank, as one rank among processes
 * (our own, or those of mpirun or srun), or as the supervisor of our own. Every process of a run is
 * given the same command line. */
#pragma once

#include "parallel/shared_group.h"
#include "train/run.h"

typedef struct Launch {
    ProcessGroup *group;      /* NULL unless this process is one rank among others */
    SharedGroupMember member; /* under a supervisor */
} Launch;

/* Finds out whether this process was started as a rank, and if so joins its process group. */
bool launch_join(Launch *launch, Error *err);

/* Whether this process holds rank 0, and so prints results and writes files. */
bool launch_leads(const Launch *launch);

/* Whether the job needs processes that have not been started. */
bool launch_must_supervise(const Launch *launch, const Job *job);

/* Starts a process for each rank, passes signals on, and waits until none is left. `status` is rank
 * 0's exit status. */
bool launch_supervise(int *status, const Job *job, char *const *arguments, Error *err);

/* Performs the run on the ranks of this process. A rank among processes has only one. */
bool launch_perform(Launch *launch, Run *run, Error *err);

/* Ends this process's part. `failure` is NULL after success. Returns whether this process is the
 * one to print it. */
bool launch_leave(Launch *launch, Error *failure);

/* What a supervisor tells each child: "RANK,DESCRIPTOR", the latter being the shared-memory group's
 * file. */
#define RANK_VARIABLE "LOCKSTEP_RANK"
