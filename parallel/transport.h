/* Collectives over the devices of a process group. They only add integers and copy bytes, so the
 * choice of transport changes no result.
 *
 * All ranks make the same calls in the same order. Each works on the same part of memory from
 * `allocate`, and takes its turn on the device's stream in use. Events must order it after the one
 * before, if that was on another stream. A call may block the host until its turn has come on all
 * ranks, so work that is to run beside it must be queued first. */
#pragma once

#include "kernels/backend.h"
#include "parallel/process_group.h"

enum { MAX_COMM_VECTORS = 8 }; /* calls of `allocate` */

/* One rank's end of a transport. Each transport's own struct starts with this. */
typedef struct Communicator {
    const struct Transport *transport;
    ProcessGroup *group;
    Device *device;
    char library[64]; /* "NCCL 2.28.9"; empty if there is none */
} Communicator;

typedef struct Transport {
    const char *name;
    /* Whether it works on host memory. comm_open stages a GPU's data through that. */
    bool on_host;
    /* Whether all its ranks address one memory, so that devices which compute in it can read each
     * other's vectors in place of exchanging them. */
    bool shares_memory;

    /* Says why this machine cannot use the transport. Needs no device. */
    bool (*available)(Error *err);
    /* Adds its library, or the lack of it. NULL where it needs none. */
    void (*describe)(Facts *facts);
    /* May replace the device's Watchdog by one that also asks the transport. A failure may leave
     * `*comm` set, for the caller to close once it has reported the failure. */
    bool (*open)(Communicator **comm, ProcessGroup *group, Device *device, Error *err);
    /* Comes before the device's own close. After a failure, it waits for no other rank, but a
     * library may still block in it. */
    void (*close)(Communicator *comm, bool failed);

    /* Device memory with undefined contents, valid until `close`. */
    bool (*allocate)(void **memory, Communicator *comm, size_t bytes, Error *err);

    bool (*all_reduce)(Communicator *comm, int64_t *values, int64_t count, Error *err);

    /* The rest work on one slice for each rank, in the order of the ranks. */

    /* Sums each slice of `slice` elements on its rank. The other slices become undefined. */
    bool (*reduce_scatter)(Communicator *comm, int64_t *values, int64_t slice, Error *err);
    /* Slice i of `received` becomes this rank's slice of what rank i has in `sent`, which may be
     * any other device memory. For two ranks or more. */
    bool (*all_to_all)(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err);
    /* Gives all ranks each rank's own slice. */
    bool (*all_gather)(Communicator *comm, void *data, int64_t slice_bytes, Error *err);
} Transport;

extern const Transport host_transport;
/* In a build without NCCL's header, it is never available and says why. */
extern const Transport nccl_transport;

/* Opens any transport on any device. Calls then go through (*comm)->transport. */
bool comm_open(Communicator **comm, const Transport *transport, ProcessGroup *group, Device *device,
               Error *err);

/* Whether the devices' data is copied through host memory for each collective. */
static inline bool transport_is_staged(const Transport *transport, const Backend *backend)
{
    return transport->on_host && !backend->uses_host_memory;
}

/* The host memory that each rank then takes for it. */
int64_t transport_staging_bytes(int ranks);
