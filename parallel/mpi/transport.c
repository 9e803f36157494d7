/* Collectives by MPI, on host memory. Vectors go in pieces, because MPI counts in ints and copies
 * what it sums. */
#include "parallel/mpi/transport.h"

#include "base/shared_memory.h"
#include "parallel/mpi/load.h"
#include "parallel/mpi/team.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 1 << 22, PIECE_VALUES = PIECE_BYTES / sizeof(int64_t) };

typedef struct MpiLink {
    Link link;
    struct Vector {
        void *memory;
        size_t bytes;
    } vectors[MAX_LINK_VECTORS];
    int vector_count;
} MpiLink;

static bool available(Error *err)
{
    return mpi_team() || refuse(err, "mpi joins the tasks of a launcher; start several, as in "
                                     "`mpirun -n 4 lockstep run ...` or `srun --mpi=pmix lockstep "
                                     "run ...`, or set parallel.transport=auto");
}

static bool open_link(Link **link, Team *team, Device *device, Error *err)
{
    if (!available(err))
        return false;
    MpiLink *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(err, "no memory for a transport");
    self->link = (Link){.transport = &mpi_transport, .team = team, .device = device};
    memcpy(self->link.library, mpi_team()->world.library, sizeof self->link.library);
    *link = &self->link;
    return true;
}

/* After a failure, an abandoned collective may still write to the vectors, so they stay. */
static void close_link(Link *link, bool failed)
{
    MpiLink *self = (MpiLink *)link;
    for (int i = 0; i < self->vector_count && !failed; i++)
        shared_unmap(self->vectors[i].memory, self->vectors[i].bytes);
    free(self);
}

static bool allocate(void **memory, Link *link, size_t bytes, Error *err)
{
    MpiLink *self = (MpiLink *)link;
    if (!shared_map(memory, -1, 0, bytes, err))
        return false;
    assert(self->vector_count < MAX_LINK_VECTORS);
    self->vectors[self->vector_count++] = (struct Vector){*memory, bytes};
    return true;
}

static bool all_reduce(Link *link, int64_t *values, Range part, Error *err)
{
    MpiTeam *team = (MpiTeam *)link->team;
    for (int64_t done = 0; done < part.count; done += PIECE_VALUES) {
        int piece = (int)smaller(part.count - done, PIECE_VALUES);
        if (!team->module->sum(values + part.first + done, piece, ALL_RANKS, err) ||
            !mpi_team_wait(team, err))
            return false;
    }
    return true;
}

/* One piece is on its way to each owner at a time, which keeps all links busy. */
static bool reduce(Link *link, int64_t *values, int64_t slice, Range part, Error *err)
{
    MpiTeam *team = (MpiTeam *)link->team;
    for (int64_t done = 0; done < smaller(slice, part.count); done += PIECE_VALUES) {
        for (int owner = 0; owner < link->team->size; owner++) {
            Range owned = slice_overlap(part, slice, owner);
            int64_t piece = smaller(owned.count - done, PIECE_VALUES);
            if (piece > 0 &&
                !team->module->sum(values + owned.first + done, (int)piece, owner, err))
                return false;
        }
        if (!mpi_team_wait(team, err))
            return false;
    }
    return true;
}

static bool broadcast_from_owners(MpiTeam *team, char *data, int64_t done, int64_t slice,
                                  Range part, Error *err)
{
    for (int owner = 0; owner < team->team.size; owner++) {
        Range owned = slice_overlap(part, slice, owner);
        int64_t piece = smaller(owned.count - done, PIECE_BYTES);
        if (piece > 0 &&
            !team->module->broadcast(data + owned.first + done, (int)piece, owner, err))
            return false;
    }
    return true;
}

static bool all_gather(Link *link, void *data, int64_t slice, Range part, Error *err)
{
    MpiTeam *team = (MpiTeam *)link->team;
    bool whole = part_is_nearly_whole(part, slice, link->team->size);
    for (int64_t done = 0; done < (whole ? slice : smaller(slice, part.count));
         done += PIECE_BYTES) {
        int piece = (int)smaller(slice - done, PIECE_BYTES);
        bool begun = whole ? team->module->gather((char *)data + done, piece, slice, err)
                           : broadcast_from_owners(team, data, done, slice, part, err);
        if (!begun || !mpi_team_wait(team, err))
            return false;
    }
    return true;
}

const Transport mpi_transport = {
    .name = "mpi",
    .on_host = true,
    .available = available,
    .describe = module_describe,
    .open = open_link,
    .close = close_link,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce = reduce,
    .all_gather = all_gather,
};
