/* The stand-in for NCCL. Ranks, be they threads or processes, meet in a nameless file in memory. */
#pragma once

#include "tests/simulator/simulator.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

enum { MAX_RANKS = 64, PIECE_BYTES = 2 << 20, MAX_DEFERRED = 256 };

/* In a SHIFT, each rank sends to the one that is `distance` further on. A group of ncclSend and
 * ncclRecv calls becomes one for each distance. */
typedef enum Kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, SHIFT } Kind;

/* What all ranks must agree on. */
typedef struct Signature {
    Kind kind;
    ncclDataType_t type;
    int distance;
    size_t count;
} Signature;

/* One rank's part of the file. A collective passes through it a piece at a time. */
typedef struct Seat {
    atomic_int claims;
    atomic_bool present;
    int gpu, ranks;
    atomic_long posted, consumed; /* pieces */
    Signature signature;
    uint64_t piece[PIECE_BYTES / sizeof(uint64_t)];
} Seat;

typedef struct Collective {
    ncclComm_t comm;
    const char *call;
    cudaStream_t stream;
    Signature signature;
    Span send, receive;
    long number;
    size_t done; /* bytes of `send` */
    bool posted;
    bool fails; /* once its turn comes, as LOCKSTEP_SIM_FAIL asked */
} Collective;

struct ncclComm {
    ncclComm_t next;
    int rank, ranks, gpu;
    bool blocking, joined, finalized;
    ncclResult_t state;
    int delay; /* polls, before a call in progress ends */
    uint64_t random;
    long issued;
    Collective deferred[MAX_DEFERRED]; /* accepted, but not yet on their streams */
    int deferred_count;

    /* Shared with the device's thread. */
    pthread_mutex_t mutex;
    Seat *seats; /* NULL once the communicator is gone */
    atomic_long finished;
    atomic_bool broken; /* only this rank hears of it, and its peers wait */
};

/* That the communicator exists and its last call has ended. */
ncclResult_t communicator_check(ncclComm_t comm);
/* Starts the deferred collectives, now or after some polls. */
ncclResult_t communicator_start(ncclComm_t comm);
bool collective_run(void *collective);
