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

static bool all_reduce(Communicator *comm, int64_t *values, Range part, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < part.count; done += PIECE_VALUES) {
        int piece = (int)smaller(part.count - done, PIECE_VALUES);
        if (!group->module->sum(values + part.first + done, piece, ALL_RANKS, err) ||
            !mpi_group_wait(group, err))
            return false;
    }
    return true;
}

/* One piece is on its way to each owner at a time, which keeps all links busy. */
static bool reduce(Communicator *comm, int64_t *values, int64_t slice, Range part, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    for (int64_t done = 0; done < smaller(slice, part.count); done += PIECE_VALUES) {
        for (int owner = 0; owner < comm->group->size; owner++) {
            Range owned = slice_overlap(part, slice, owner);
            int64_t piece = smaller(owned.count - done, PIECE_VALUES);
            if (piece > 0 &&
                !group->module->sum(values + owned.first + done, (int)piece, owner, err))
                return false;
        }
        if (!mpi_group_wait(group, err))
            return false;
    }
    return true;
}

static bool broadcast_from_owners(MpiGroup *group, char *data, int64_t done, int64_t slice,
                                  Range part, Error *err)
{
    for (int owner = 0; owner < group->group.size; owner++) {
        Range owned = slice_overlap(part, slice, owner);
        int64_t piece = smaller(owned.count - done, PIECE_BYTES);
        if (piece > 0 &&
            !group->module->broadcast(data + owned.first + done, (int)piece, owner, err))
            return false;
    }
    return true;
}

static bool all_gather(Communicator *comm, void *data, int64_t slice, Range part, Error *err)
{
    MpiGroup *group = (MpiGroup *)comm->group;
    bool whole = part_is_nearly_whole(part, slice, comm->group->size);
    for (int64_t done = 0; done < (whole ? slice : smaller(slice, part.count));
         done += PIECE_BYTES) {
        int piece = (int)smaller(slice - done, PIECE_BYTES);
        bool begun = whole ? group->module->gather((char *)data + done, piece, slice, err)
                           : broadcast_from_owners(group, data, done, slice, part, err);
        if (!begun || !mpi_group_wait(group, err))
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
    .reduce = reduce,
    .all_gather = all_gather,
};
