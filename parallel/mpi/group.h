/* The process group of the tasks that mpirun or srun started. A process has at most one, for
 * its lifetime. */
#pragma once

#include "parallel/mpi/host.h"
#include "parallel/mpi/module.h"
#include "parallel/process_group.h"

enum { WINDOW_BYTES = 1 << 20 };

typedef struct MpiGroup {
    ProcessGroup group;
    const MpiModule *module;
    World world;
    Member members[MAX_RANKS];
    /* A collective cannot be cancelled, so after a failure MPI may still write to its memory. The
     * process group's own go through here. */
    char window[WINDOW_BYTES];
} MpiGroup;

/* `group` stays NULL unless a launcher started this process as one of several tasks. */
bool mpi_group_join(ProcessGroup **group, Error *err);

/* NULL if this process has not joined one. */
MpiGroup *mpi_group(void);

/* Waits for the collectives that were begun. */
bool mpi_group_wait(MpiGroup *self, Error *err);

/* Gives every rank the few bytes of each, by rank. */
bool mpi_group_gather(void *all, MpiGroup *self, const void *own, int bytes, Error *err);

/* As launch_leave. After a failure, the exit of the process that prints it ends all ranks. */
bool mpi_group_leave(MpiGroup *self, Error *failure);
