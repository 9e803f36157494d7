/* Collectives through the memory of one host. Every rank's vectors lie in one shared buffer, so an
 * owner reads the others' directly and nothing is copied twice. */
#include "parallel/transport.h"

#include "base/memory.h"
#include "base/os/shared_memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { TILE = 2048 }; /* elements summed over all ranks while they stay in cache */

typedef struct HostCommunicator {
    Communicator comm;
    struct HostVector {
        char *own;
        int64_t stride; /* from one rank's copy to the next */
    } vectors[MAX_COMM_VECTORS];
    int vector_count;
} HostCommunicator;

static bool available(Error *err)
{
    (void)err;
    return true;
}

static bool open_comm(Communicator **comm, ProcessGroup *group, Device *device, Error *err)
{
    (void)err;
    assert(group->local_size == group->size);
    HostCommunicator *host = MEMORY_NEW(HostCommunicator);
    host->comm = (Communicator){.transport = &host_transport, .group = group, .device = device};
    *comm = &host->comm;
    return true;
}

static void close_comm(Communicator *comm, bool failed)
{
    (void)failed;
    free(comm);
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    HostCommunicator *host = (HostCommunicator *)comm;
    int64_t stride = round_up((int64_t)bytes, shared_grain(bytes));
    void *block;
    if (!group_share(&block, comm->group, stride * comm->group->size, err))
        return false;
    *memory = (char *)block + comm->group->rank * stride;
    shared_claim(*memory, bytes);
    assert(host->vector_count < MAX_COMM_VECTORS);
    host->vectors[host->vector_count++] = (struct HostVector){*memory, stride};
    return true;
}

/* Another rank's copy of a place in one of this rank's vectors. */
static void *copy_of(Communicator *comm, void *own, int rank)
{
    const struct HostVector *vector = ((HostCommunicator *)comm)->vectors;
    while ((uintptr_t)own - (uintptr_t)vector->own >= (uintptr_t)vector->stride)
        vector++;
    return (char *)own + (rank - comm->group->rank) * vector->stride;
}

/* Unsigned, because the sum of a step that will be skipped may wrap. */
static void add(uint64_t *restrict sum, const uint64_t *restrict terms, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sum[i] += terms[i];
}

static void sum_into_own(Communicator *comm, int64_t *values, Range part)
{
    for (int64_t first = part.first, end = first + part.count; first < end; first += TILE)
        for (int rank = 0; rank < comm->group->size; rank++)
            if (rank != comm->group->rank)
                add((uint64_t *)values + first, (uint64_t *)copy_of(comm, values, rank) + first,
                    smaller(TILE, end - first));
}

static bool all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    ProcessGroup *group = comm->group;
    if (!group_barrier(group, err))
        return false;
    Range own = range_part(count, group->size, group->rank);
    sum_into_own(comm, values, own);
    for (int rank = 0; rank < group->size; rank++)
        if (rank != group->rank)
            memcpy((int64_t *)copy_of(comm, values, rank) + own.first, values + own.first,
                   own.count * sizeof *values);
    return group_barrier(group, err);
}

static bool reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    if (!group_barrier(comm->group, err))
        return false;
    sum_into_own(comm, values, (Range){comm->group->rank * slice, slice});
    return group_barrier(comm->group, err);
}

static bool all_to_all(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err)
{
    ProcessGroup *group = comm->group;
    if (!group_barrier(group, err))
        return false;
    for (int rank = 0; rank < group->size; rank++)
        memcpy((char *)copy_of(comm, received, rank) + group->rank * slice_bytes,
               (const char *)sent + rank * slice_bytes, slice_bytes);
    return group_barrier(group, err);
}

static bool all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    if (!group_barrier(comm->group, err))
        return false;
    for (int rank = 0; rank < comm->group->size; rank++) {
        char *slice = (char *)data + rank * slice_bytes;
        if (rank != comm->group->rank)
            memcpy(slice, copy_of(comm, slice, rank), slice_bytes);
    }
    return group_barrier(comm->group, err);
}

const Transport host_transport = {
    .name = "host",
    .on_host = true,
    .shares_memory = true,
    .available = available,
    .open = open_comm,
    .close = close_comm,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_to_all = all_to_all,
    .all_gather = all_gather,
};
