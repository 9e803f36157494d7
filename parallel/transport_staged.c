/* Lets a transport that works on host memory serve a GPU: each device vector has a mirror on the
 * host, which is filled before a collective and copied back after it. */
#include "base/memory.h"
#include "parallel/transport.h"

#include <assert.h>
#include <stdlib.h>

typedef struct StagedCommunicator {
    Communicator comm;
    Communicator *inner;
    struct HostMirror {
        char *device;
        char *host;
    } mirrors[MAX_COMM_VECTORS];
    int mirror_count;
} StagedCommunicator;

static void close_comm(Communicator *comm, bool failed)
{
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    inner->transport->close(inner, failed);
    free(comm);
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    StagedCommunicator *staged = (StagedCommunicator *)comm;
    void *host = NULL;
    /* A lone rank exchanges nothing, so it never has to wait for its device. */
    if (!comm->device->backend->allocate(memory, comm->device, bytes, err) ||
        (comm->group->size > 1 &&
         !staged->inner->transport->allocate(&host, staged->inner, bytes, err)))
        return false;
    assert(staged->mirror_count < MAX_COMM_VECTORS);
    staged->mirrors[staged->mirror_count++] = (struct HostMirror){*memory, host};
    return true;
}

static const struct HostMirror *mirror_of(Communicator *comm, void *device_memory)
{
    const struct HostMirror *mirror = ((StagedCommunicator *)comm)->mirrors;
    while (mirror->device != device_memory)
        mirror++;
    return mirror;
}

static bool to_host(Communicator *comm, const struct HostMirror *mirror, Range part, int64_t unit,
                    Error *err)
{
    return !part.count || comm->device->backend->download(
                              comm->device, mirror->host + part.first * unit,
                              mirror->device + part.first * unit, part.count * unit, err);
}

static bool to_device(Communicator *comm, const struct HostMirror *mirror, Range part, int64_t unit,
                      Error *err)
{
    return !part.count ||
           comm->device->backend->upload(comm->device, mirror->device + part.first * unit,
                                         mirror->host + part.first * unit, part.count * unit, err);
}

static bool all_reduce(Communicator *comm, int64_t *values, Range part, Error *err)
{
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    const struct HostMirror *mirror = mirror_of(comm, values);
    return !mirror->host ||
           (to_host(comm, mirror, part, sizeof *values, err) &&
            inner->transport->all_reduce(inner, (int64_t *)mirror->host, part, err) &&
            to_device(comm, mirror, part, sizeof *values, err));
}

static bool reduce(Communicator *comm, int64_t *values, int64_t slice, Range part, Error *err)
{
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    const struct HostMirror *mirror = mirror_of(comm, values);
    Range own = slice_overlap(part, slice, comm->group->rank);
    return !mirror->host ||
           (to_host(comm, mirror, part, sizeof *values, err) &&
            inner->transport->reduce(inner, (int64_t *)mirror->host, slice, part, err) &&
            to_device(comm, mirror, own, sizeof *values, err));
}

static bool all_gather(Communicator *comm, void *data, int64_t slice, Range part, Error *err)
{
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    const struct HostMirror *mirror = mirror_of(comm, data);
    Range own = slice_overlap(part, slice, comm->group->rank);
    return !mirror->host || (to_host(comm, mirror, own, 1, err) &&
                             inner->transport->all_gather(inner, mirror->host, slice, part, err) &&
                             to_device(comm, mirror, part, 1, err));
}

static const Transport staged_transport = {
    .name = "staged",
    .close = close_comm,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce = reduce,
    .all_gather = all_gather,
};

bool comm_open(Communicator **comm, const Transport *transport, ProcessGroup *group, Device *device,
               Error *err)
{
    if (!transport_is_staged(transport, device->backend))
        return transport->open(comm, group, device, err);
    StagedCommunicator *staged = MEMORY_NEW(StagedCommunicator);
    if (!transport->open(&staged->inner, group, device, err)) {
        free(staged);
        return false;
    }
    staged->comm = *staged->inner;
    staged->comm.transport = &staged_transport;
    *comm = &staged->comm;
    return true;
}
