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
        size_t bytes;
    } mirrors[MAX_COMM_VECTORS];
    int mirror_count;
    void *outbox; /* what an all-to-all sends, which has no mirror; grows in the first step */
    size_t outbox_bytes;
} StagedCommunicator;

static void close_comm(Communicator *comm, bool failed)
{
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    inner->transport->close(inner, failed);
    /* After a failure, an abandoned collective may still read it. */
    if (!failed)
        free(((StagedCommunicator *)comm)->outbox);
    free(comm);
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    StagedCommunicator *staged = (StagedCommunicator *)comm;
    void *host = NULL;
    if (!comm->device->backend->allocate(memory, comm->device, bytes, err) ||
        (comm->group->size > 1 &&
         !staged->inner->transport->allocate(&host, staged->inner, bytes, err)))
        return false;
    assert(staged->mirror_count < MAX_COMM_VECTORS);
    staged->mirrors[staged->mirror_count++] = (struct HostMirror){*memory, host, bytes};
    return true;
}

static char *mirror_of(Communicator *comm, void *memory)
{
    const struct HostMirror *mirror = ((StagedCommunicator *)comm)->mirrors;
    while ((uintptr_t)memory - (uintptr_t)mirror->device >= mirror->bytes)
        mirror++;
    return mirror->host + ((char *)memory - mirror->device);
}

static bool to_host(Communicator *comm, void *memory, size_t bytes, Error *err)
{
    Device *device = comm->device;
    return device->backend->download(device, mirror_of(comm, memory), memory, bytes, err);
}

static bool to_device(Communicator *comm, void *memory, size_t bytes, Error *err)
{
    Device *device = comm->device;
    return device->backend->upload(device, memory, mirror_of(comm, memory), bytes, err);
}

/* It has no mirrors and exchanges nothing, so it never has to wait for its device. */
static bool is_alone(const Communicator *comm)
{
    return comm->group->size == 1;
}

static bool all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    if (is_alone(comm))
        return true;
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    return to_host(comm, values, count * sizeof *values, err) &&
           inner->transport->all_reduce(inner, (int64_t *)mirror_of(comm, values), count, err) &&
           to_device(comm, values, count * sizeof *values, err);
}

static bool reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    if (is_alone(comm))
        return true;
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    int64_t *mirror = (int64_t *)mirror_of(comm, values);
    return to_host(comm, values, comm->group->size * slice * sizeof *values, err) &&
           inner->transport->reduce_scatter(inner, mirror, slice, err) &&
           to_device(comm, values + comm->group->rank * slice, slice * sizeof *values, err);
}

static bool fill_outbox(StagedCommunicator *staged, const void *sent, size_t bytes, Error *err)
{
    if (bytes > staged->outbox_bytes) {
        void *outbox = realloc(staged->outbox, bytes);
        if (!outbox)
            return fail_memory(err, "no host memory to send the gradients through");
        staged->outbox = outbox;
        staged->outbox_bytes = bytes;
    }
    Device *device = staged->comm.device;
    return device->backend->download(device, staged->outbox, sent, bytes, err);
}

static bool all_to_all(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err)
{
    assert(!is_alone(comm));
    StagedCommunicator *staged = (StagedCommunicator *)comm;
    Communicator *inner = staged->inner;
    size_t bytes = comm->group->size * slice_bytes;
    return fill_outbox(staged, sent, bytes, err) &&
           inner->transport->all_to_all(inner, mirror_of(comm, received), staged->outbox,
                                        slice_bytes, err) &&
           to_device(comm, received, bytes, err);
}

static bool all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    if (is_alone(comm))
        return true;
    Communicator *inner = ((StagedCommunicator *)comm)->inner;
    return to_host(comm, (char *)data + comm->group->rank * slice_bytes, slice_bytes, err) &&
           inner->transport->all_gather(inner, mirror_of(comm, data), slice_bytes, err) &&
           to_device(comm, data, comm->group->size * slice_bytes, err);
}

static const Transport staged_transport = {
    .name = "staged",
    .close = close_comm,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_to_all = all_to_all,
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
