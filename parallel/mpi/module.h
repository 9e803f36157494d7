/* All that Lockstep asks of MPI, in plain C types. lockstep-mpi.so exports this one table. */
#pragma once

#include "base/error.h"

enum {
    MODULE_VERSION = 4, /* rises with any change to this file */
    ALL_RANKS = -1,
};

typedef struct World {
    int rank;
    int size;
    int host_leader;  /* the lowest rank on this host */
    char library[64]; /* "Open MPI v4.1.4" */
} World;

/* Any thread may call. Only `start` and `finish` wait for another rank. */
typedef struct MpiModule {
    int version;
    /* Gives World.library without starting MPI. */
    void (*identify)(World *world);
    bool (*start)(World *world, Error *err);
    void (*finish)(void);
    /* Has the launcher end all ranks. */
    void (*abort_all)(int status);

    /* Each begins a collective, most in place. MPI owns the memory until `poll` says that all which
     * were begun are done. A sum's `root` may be ALL_RANKS. */
    bool (*barrier)(Error *err);
    bool (*broadcast)(void *data, int bytes, int root, Error *err);
    bool (*sum)(int64_t *values, int count, int root, Error *err);
    bool (*gather)(void *data, int bytes, size_t stride, Error *err);
    bool (*all_to_all)(void *received, const void *sent, int bytes, size_t stride, Error *err);
    bool (*poll)(bool *done, Error *err);

    /* Short messages, apart from the collectives. `send` copies. With none, `sender` is -1. */
    bool (*send)(int rank, const void *data, int bytes, Error *err);
    bool (*receive)(int *sender, void *data, int capacity, Error *err);
} MpiModule;
