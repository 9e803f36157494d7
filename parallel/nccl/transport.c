/* Collectives by NCCL, on the GPU's stream for them and outside any CUDA graph. The communicator is
 * non-blocking, so that no call can hang on a peer that has died. */
#include "parallel/transport.h"

#include "kernels/cuda/gpu.h"
#include "parallel/nccl/functions.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct NcclLink {
    Link link;
    Gpu *gpu;
    ncclComm_t communicator;
    CUevent computed;
    CUevent communicated;
    Watch earlier_watch;
} NcclLink;

/* Done once NCCL has carried out the last call. For a collective, that means queued it. */
static bool poll_communicator(bool *done, void *subject, Error *err)
{
    const NcclLink *self = subject;
    ncclResult_t state = ncclSuccess;
    if (!NCCL(err, ncclCommGetAsyncError, self->communicator, &state))
        return false;
    *done = state == ncclSuccess;
    return nccl_check(state, "NCCL failed", err);
}

/* The team comes first, for it knows which rank failed and why. */
static bool link_healthy(void *context, Error *err)
{
    NcclLink *self = context;
    const Watch *earlier = &self->earlier_watch;
    bool done;
    return (!earlier->healthy || earlier->healthy(earlier->context, err)) &&
           team_healthy(self->link.team, err) && poll_communicator(&done, self, err);
}

/* Must follow every call: before it, neither the communicator nor its stream may be used. */
static bool settle(NcclLink *self, Error *err)
{
    return gpu_wait(self->gpu, poll_communicator, self, err);
}

static void nccl_close(Link *link, bool failed)
{
    if (!link)
        return;
    NcclLink *self = (NcclLink *)link;
    if (self->communicator) {
        Error ignored;
        bool finished =
            gpu_enter(self->gpu, &ignored) && !failed && gpu_wait_idle(self->gpu, &ignored) &&
            NCCL(&ignored, ncclCommFinalize, self->communicator) && settle(self, &ignored);
        if (finished)
            nccl.ncclCommDestroy(self->communicator);
        else
            nccl.ncclCommAbort(self->communicator);
    }
    link->device->watch = self->earlier_watch;
    free(self);
}

/* A process's first call of NCCL looks for a network interface, and fails at once without one. */
static bool fail_to_start(Error *err)
{
    error_append(err, "NCCL needs a network interface that is up, even for one rank: see `ip link` "
                      "and NCCL_SOCKET_IFNAME");
    return false;
}

static bool connect_ranks(NcclLink *self, Error *err)
{
    Team *team = self->link.team;
    ncclUniqueId id = {0};
    if (team->rank == 0 && !NCCL(err, ncclGetUniqueId, &id))
        return fail_to_start(err);
    if (!team_broadcast(team, &id, sizeof id, err))
        return false;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (!NCCL(err, ncclCommInitRankConfig, &self->communicator, team->size, id, team->rank,
              &config))
        return fail_to_start(err);
    self->link.device->watch = (Watch){link_healthy, self};
    return settle(self, err);
}

static bool nccl_open(Link **link, Team *team, Device *device, Error *err)
{
    *link = NULL;
    if (device->backend != &cuda_backend)
        return refuse(err,
                      "NCCL connects only GPUs, and the back end is %s; use the host transport",
                      device->backend->name);
    if (!nccl_load(err))
        return false;
    NcclLink *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(err, "the host is out of memory");
    self->link = (Link){.transport = &nccl_transport, .team = team, .device = device};
    snprintf(self->link.library, sizeof self->link.library, "%.63s", nccl_version_text().text);
    self->gpu = (Gpu *)device;
    self->earlier_watch = device->watch;
    *link = &self->link;
    return gpu_enter(self->gpu, err) && gpu_event_new(&self->computed, self->gpu, err) &&
           gpu_event_new(&self->communicated, self->gpu, err) && connect_ranks(self, err);
}

static bool nccl_allocate(void **memory, Link *link, size_t bytes, Error *err)
{
    return cuda_backend.allocate(memory, link->device, bytes, err);
}

/* Makes the next collective follow the device's work so far. */
static bool follow_compute(NcclLink *self, Error *err)
{
    Gpu *gpu = self->gpu;
    return gpu_enter(gpu, err) && gpu_order(gpu->compute, self->computed, gpu->collectives, err);
}

static bool nccl_join(Link *link, Error *err)
{
    NcclLink *self = (NcclLink *)link;
    Gpu *gpu = self->gpu;
    return gpu_enter(gpu, err) &&
           gpu_order(gpu->collectives, self->communicated, gpu->compute, err);
}

static bool nccl_all_reduce(Link *link, int64_t *values, Range part, Error *err)
{
    NcclLink *self = (NcclLink *)link;
    return follow_compute(self, err) &&
           NCCL(err, ncclAllReduce, values + part.first, values + part.first, part.count, ncclInt64,
                ncclSum, self->communicator, self->gpu->collectives) &&
           settle(self, err) && nccl_join(link, err);
}

/* One collective on the part of a vector that `owner` has. */
typedef bool Rooted(NcclLink *self, void *vector, Range owned, int owner, Error *err);

static bool reduce_to(NcclLink *self, void *vector, Range owned, int owner, Error *err)
{
    int64_t *values = (int64_t *)vector + owned.first;
    return NCCL(err, ncclReduce, values, values, owned.count, ncclInt64, ncclSum, owner,
                self->communicator, self->gpu->collectives);
}

static bool broadcast_from(NcclLink *self, void *vector, Range owned, int owner, Error *err)
{
    char *bytes = (char *)vector + owned.first;
    return NCCL(err, ncclBroadcast, bytes, bytes, owned.count, ncclUint8, owner, self->communicator,
                self->gpu->collectives);
}

static bool for_each_owner(Rooted *queue, NcclLink *self, void *vector, int64_t slice, Range part,
                           Error *err)
{
    if (!nccl_check(nccl.ncclGroupStart(), "ncclGroupStart", err))
        return false;
    bool queued = true;
    for (int owner = 0; queued && owner < self->link.team->size; owner++) {
        Range owned = slice_overlap(part, slice, owner);
        queued = !owned.count || queue(self, vector, owned, owner, err);
    }
    ncclResult_t ended = nccl.ncclGroupEnd();
    return queued && nccl_check(ended, "ncclGroupEnd", err);
}

static bool nccl_reduce(Link *link, int64_t *values, int64_t slice, Range part, Error *err)
{
    NcclLink *self = (NcclLink *)link;
    if (!follow_compute(self, err))
        return false;
    bool called = part.count == slice * link->team->size
                      ? NCCL(err, ncclReduceScatter, values, values + slice * link->team->rank,
                             slice, ncclInt64, ncclSum, self->communicator, self->gpu->collectives)
                      : for_each_owner(reduce_to, self, values, slice, part, err);
    return called && settle(self, err);
}

static bool nccl_all_gather(Link *link, void *data, int64_t slice, Range part, Error *err)
{
    NcclLink *self = (NcclLink *)link;
    if (!follow_compute(self, err))
        return false;
    bool called = part_is_nearly_whole(part, slice, link->team->size)
                      ? NCCL(err, ncclAllGather, (char *)data + slice * link->team->rank, data,
                             slice, ncclUint8, self->communicator, self->gpu->collectives)
                      : for_each_owner(broadcast_from, self, data, slice, part, err);
    return called && settle(self, err) && nccl_join(link, err);
}

const Transport nccl_transport = {
    .name = "nccl",
    .overlaps = true,
    .available = nccl_load,
    .describe = nccl_describe,
    .open = nccl_open,
    .close = nccl_close,
    .allocate = nccl_allocate,
    .all_reduce = nccl_all_reduce,
    .reduce = nccl_reduce,
    .join = nccl_join,
    .all_gather = nccl_all_gather,
};
