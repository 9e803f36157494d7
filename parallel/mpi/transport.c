/* Collectives by MPI, on host memory. Vectors go in pieces, because MPI counts in ints and copies
 * what it sums. */
#include "parallel/mpi/transport.h"

#include "base/memory.h"
#include "base/os/shared_memory.h"
#include "parallel/mpi/group.h"
#include "parallel/mpi/load.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 1 << 22, PIECE_VALUES = PIECE_BYTES / sizeof(int64_t) };

typedef struct MpiCommunicator {
    Communicator comm;
    struct MpiVector {
        void *memory;
        size_t bytes;
    } vectors[MAX_COMM_VECTORS];
    int vector_count;
} MpiCommunicator;

static bool available(Error *err)
{
    return mpi_group() || refuse(err, "mpi joins the tasks of a launcher; start several, as in "
                                      "`mpirun -n 4 lockstep run ...` or `srun --mpi=pmix lockstep "
                                      "run ...`, or set parallel.transport=auto");
}

static bool open_comm(Communicator **comm, ProcessGroup *group, Device *device, Error *err)
{
    if (!available(err))
        return false;
    MpiCommunicator *self = MEMORY_NEW(MpiCommunicator);
    self->comm = (Communicator){.transport = &mpi_transport, .group = group, .device = device};
    memcpy(self->comm.library, mpi_group()->world.library, sizeof self->comm.library);
    *comm = &self->comm;
    return true;
}

/* After a failure, an abandoned collective may still write to the vectors, so they stay. */
static void close_comm(Communicator *comm, bool failed)
{
    MpiCommunicator *self = (MpiCommunicator *)comm;
    for (int i = 0; i < self->vector_count && !failed; i++)
        shared_unmap(self->vectors[i].memory, self->vectors[i].bytes);
    free(self);
}

static bool allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    MpiCommunicator *self = (MpiCommunicator *)comm;
    if (!shared_map(memory, -1, 0, bytes, err))
        return false;
    assert(self->vector_count < MAX_COMM_VECTORS);
    self->vectors[self->vector_count++] = (struct MpiVector){*memory, bytes};
    return true;
}

static bool all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < count; done += PIECE_VALUES) {
        int piece = (int)smaller(count - done, PIECE_VALUES);
        if (!group->module->sum(values + done, piece, ALL_RANKS, err) ||
            !mpi_group_wait(group, err))
            return false;
    }
    return true;
}

/* One piece is on its way to each owner at a time, which keeps all links busy. */
static bool reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < slice; done += PIECE_VALUES) {
        int piece = (int)smaller(slice - done, PIECE_VALUES);
        for (int owner = 0; owner < comm->group->size; owner++)
            if (!group->module->sum(values + owner * slice + done, piece, owner, err))
                return false;
        if (!mpi_group_wait(group, err))
            return false;
    }
    return true;
}

static bool all_to_all(Communicator *comm, void *received, const void *sent, int64_t slice_bytes,
                       Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < slice_bytes; done += PIECE_BYTES) {
        int piece = (int)smaller(slice_bytes - done, PIECE_BYTES);
        if (!group->module->all_to_all((char *)received + done, (const char *)sent + done, piece,
                                       slice_bytes, err) ||
            !mpi_group_wait(group, err))
            return false;
    }
    return true;
}

static bool all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < slice_bytes; done += PIECE_BYTES) {
        int piece = (int)smaller(slice_bytes - done, PIECE_BYTES);
        if (!group->module->gather((char *)data + done, piece, slice_bytes, err) ||
            !mpi_group_wait(group, err))
            return false;
    }
    return true;
}

const Transport mpi_transport = {
    .name = "mpi",
    .on_host = true,
    .available = available,
    .describe = module_describe,
    .open = open_comm,
    .close = close_comm,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_to_all = all_to_all,
    .all_gather = all_gather,
};
