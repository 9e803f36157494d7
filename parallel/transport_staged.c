/* Lets a transport that works on host memory serve a GPU. A collective goes in pieces through a
 * pinned buffer, and the next piece leaves the GPU while the ranks exchange this one.
 *
 * The host waits for the stream in use alone, so the GPU computes whatever is queued on the others.
 * No stream ever waits for another rank: the driver could not see that order, and might deadlock
 * ranks that share a GPU. */
#include "base/memory.h"
#include "parallel/transport.h"

#include <assert.h>
#include <stdlib.h>

enum {
    SLOTS = 2,
    PIECE_BYTES = 1 << 22,     /* of all slices together */
    MIN_PART_BYTES = 64 << 10, /* of one slice: below this, a copy's latency outweighs its bytes */
};

typedef struct StagingSlot {
    char *box;   /* a part of each slice, side by side */
    char *inbox; /* only an all-to-all does not work in place */
    DeviceEvent *downloaded;
} StagingSlot;

typedef struct StagedCommunicator {
    Communicator comm;
    Communicator *inner;
    void *pinned; /* NULL for a lone rank */
    StagingSlot slots[SLOTS];
} StagedCommunicator;

typedef enum Slices { OWN_SLICE = 1, OTHER_SLICES = 2, ALL_SLICES = 3 } Slices;

typedef struct Collective {
    /* Does it on the host, for a slot that has parts of `bytes`. Returns where the result is. */
    bool (*exchange)(char **result, Communicator *inner, const StagingSlot *slot, int64_t bytes,
                     Error *err);
    char *to;
    const char *from;
    int slices;
    int64_t slice_bytes;
    Slices downloads, uploads;
} Collective;

static int64_t piece_bytes(int ranks)
{
    int64_t part = PIECE_BYTES / ranks;
    return ranks * larger(part - part % TENSOR_ALIGNMENT, MIN_PART_BYTES);
}

int64_t transport_staging_bytes(int ranks)
{
    return ranks > 1 ? piece_bytes(ranks) * 2 * SLOTS : 0;
}

static bool is_among(const Communicator *comm, int slice, Slices slices)
{
    return slices & (slice == comm->group->rank ? OWN_SLICE : OTHER_SLICES);
}

/* `part` is in bytes, from the start of each slice. */
static bool download(Communicator *comm, const Collective *collective, const StagingSlot *slot,
                     Range part, Error *err)
{
    const Backend *backend = comm->device->backend;
    for (int i = 0; i < collective->slices; i++)
        if (is_among(comm, i, collective->downloads) &&
            !backend->copy(comm->device, slot->box + i * part.count,
                           collective->from + i * collective->slice_bytes + part.first, part.count,
                           COPY_TO_HOST, err))
            return false;
    return backend->record(comm->device, slot->downloaded, err);
}

static bool upload(Communicator *comm, const Collective *collective, const char *result, Range part,
                   Error *err)
{
    const Backend *backend = comm->device->backend;
    for (int i = 0; i < collective->slices; i++)
        if (is_among(comm, i, collective->uploads) &&
            !backend->copy(comm->device, collective->to + i * collective->slice_bytes + part.first,
                           result + i * part.count, part.count, COPY_TO_DEVICE, err))
            return false;
    return true;
}

/* A slot's download follows its last upload on the stream. So once the host has waited for that
 * download, the ranks may write to the slot again. */
static bool run(Communicator *comm, const Collective *collective, Error *err)
{
    StagedCommunicator *staged = (StagedCommunicator *)comm;
    if (comm->group->size == 1 || !collective->slice_bytes)
        return true;
    int64_t most = piece_bytes(comm->group->size) / collective->slices;
    Range next = {0, smaller(most, collective->slice_bytes)};
    if (!download(comm, collective, &staged->slots[0], next, err))
        return false;
    for (int64_t piece = 0; next.count; piece++) {
        const StagingSlot *slot = &staged->slots[piece % SLOTS];
        Range part = next;
        next.first += part.count;
        next.count = smaller(most, collective->slice_bytes - next.first);
        if (next.count &&
            !download(comm, collective, &staged->slots[(piece + 1) % SLOTS], next, err))
            return false;
        if (!comm->device->backend->await(comm->device, slot->downloaded, err))
            return false;
        char *result;
        if (!collective->exchange(&result, staged->inner, slot, part.count, err) ||
            !upload(comm, collective, result, part, err))
            return false;
    }
    return true;
}

static bool host_all_reduce(char **result, Communicator *inner, const StagingSlot *slot,
                            int64_t bytes, Error *err)
{
    *result = slot->box;
    return inner->transport->all_reduce(inner, (int64_t *)slot->box, bytes / type_bytes(TYPE_I64),
                                        err);
}

static bool all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    Collective collective = {host_all_reduce,
                             (char *)values,
                             (char *)values,
                             .slices = 1,
                             .slice_bytes = count * type_bytes(TYPE_I64),
                             .downloads = ALL_SLICES,
                             .uploads = ALL_SLICES};
    return run(comm, &collective, err);
}

static bool host_reduce_scatter(char **result, Communicator *inner, const StagingSlot *slot,
                                int64_t bytes, Error *err)
{
    *result = slot->box;
    return inner->transport->reduce_scatter(inner, (int64_t *)slot->box,
                                            bytes / type_bytes(TYPE_I64), err);
}

static bool reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    Collective collective = {host_reduce_scatter,
                             (char *)values,
                             (char *)values,
                             .slices = comm->group->size,
                             .slice_bytes = slice * type_bytes(TYPE_I64),
                             .downloads = ALL_SLICES,
                             .uploads = OWN_SLICE};
    return run(comm, &collective, err);
}

static bool host_all_to_all(char **result, Communicator *inner, const StagingSlot *slot,
                            int64_t bytes, Error *err)
{
    *result = slot->inbox;
    return inner->transport->all_to_all(inner, slot->inbox, slot->box, bytes, err);
}

static bool all_to_all(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err)
{
    assert(comm->group->size > 1);
    Collective collective = {host_all_to_all,
                             received,
                             sent,
                             .slices = comm->group->size,
                             .slice_bytes = slice_bytes,
                             .downloads = OTHER_SLICES,
                             .uploads = OTHER_SLICES};
    int64_t own = comm->group->rank * slice_bytes;
    return comm->device->backend->copy(comm->device, collective.to + own, collective.from + own,
                                       slice_bytes, COPY_ON_DEVICE, err) &&
           run(comm, &collective, err);
}

static bool host_all_gather(char **result, Communicator *inner, const StagingSlot *slot,
                            int64_t bytes, Error *err)
{
    *result = slot->box;
    return inner->transport->all_gather(inner, slot->box, bytes, err);
}

static bool all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    Collective collective = {host_all_gather,
                             data,
                             data,
                             .slices = comm->group->size,
                             .slice_bytes = slice_bytes,
                             .downloads = OWN_SLICE,
                             .uploads = OTHER_SLICES};
    return run(comm, &collective, err);
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    return comm->device->backend->allocate(memory, comm->device, bytes, err);
}

/* After a failure, copies may still be queued. The memory then stays until the device has closed.
 */
static void close_comm(Communicator *comm, bool failed)
{
    StagedCommunicator *staged = (StagedCommunicator *)comm;
    Error ignored;
    if (staged->pinned && !failed)
        failed = !comm->device->backend->unpin(comm->device, staged->pinned, &ignored);
    staged->inner->transport->close(staged->inner, failed);
    free(staged);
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

static bool open_slots(StagedCommunicator *staged, Error *err)
{
    Device *device = staged->comm.device;
    int ranks = staged->comm.group->size;
    void *memory;
    if (!staged->inner->transport->allocate(&memory, staged->inner, transport_staging_bytes(ranks),
                                            err) ||
        !device->backend->pin(device, memory, transport_staging_bytes(ranks), err))
        return false;
    staged->pinned = memory;
    for (int i = 0; i < SLOTS; i++) {
        StagingSlot *slot = &staged->slots[i];
        slot->box = (char *)memory + piece_bytes(ranks) * 2 * i;
        slot->inbox = slot->box + piece_bytes(ranks);
        if (!device->backend->new_event(&slot->downloaded, device, err))
            return false;
    }
    return true;
}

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
    return group->size == 1 || open_slots(staged, err);
}
