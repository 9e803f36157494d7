/* Finds out whether mpirun or srun started this process, and opens the module if so. */
#pragma once

#include "base/facts.h"
#include "parallel/mpi/module.h"

/* What a launcher's environment variables say. Without one, this is task 0 of 1. */
typedef struct Launcher {
    const char *name;
    const char *remedy; /* for an MPI that does not see the other tasks */
    int rank;
    int size;
} Launcher;

Launcher launcher_find(void);

/* Loads the module and starts MPI, which must agree with the launcher. */
bool module_start(const MpiModule **module, World *world, const Launcher *launcher, Error *err);

/* Loads the module, but does not start MPI. */
void module_describe(Facts *facts);
