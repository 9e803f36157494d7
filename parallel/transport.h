/* Collectives over the devices of a process group. They only add integers and copy bytes, so the
 * choice of transport changes no result.
 *
 * All ranks make the same calls in the same order. Each works in place, on a whole vector from
 * `allocate`, and takes its turn in the device's order of work. */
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
    /* Whether `reduce` runs beside later device work, so that it pays to start it in buckets. */
    bool overlaps;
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

    bool (*all_reduce)(Communicator *comm, int64_t *values, Range part, Error *err);

    /* `values` is one slice of `slice` elements per rank. Starts to sum the elements in `part`,
     * each onto the rank that owns it; other ranks' copies become undefined. Over the whole vector,
     * this is a reduce-scatter. Later device work must not touch `part` before `join`. */
    bool (*reduce)(Communicator *comm, int64_t *values, int64_t slice, Range part, Error *err);
    /* Makes later device work follow every `reduce` so far. Only where `overlaps`. */
    bool (*join)(Communicator *comm, Error *err);

    /* `data` is one slice of `slice` bytes per rank. Gives all ranks the owners' bytes in `part`.
     * Any other byte keeps its value or takes its owner's. */
    bool (*all_gather)(Communicator *comm, void *data, int64_t slice, Range part, Error *err);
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

/* The elements of `part` that lie in a rank's slice; there may be none. */
static inline Range slice_overlap(Range part, int64_t slice, int rank)
{
    int64_t first = larger(part.first, rank * slice);
    int64_t end = smaller(part.first + part.count, (rank + 1) * slice);
    return (Range){first, larger(end - first, 0)};
}

/* Whether a library's all-gather of the whole vector should beat a broadcast from each owner. */
static inline bool part_is_nearly_whole(Range part, int64_t slice, int ranks)
{
    return 4 * part.count >= 3 * slice * ranks;
}
