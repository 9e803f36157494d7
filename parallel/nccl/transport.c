/* Collectives by NCCL, on the GPU's stream for them and outside any CUDA graph. The communicator is
 * non-blocking, so that no call can hang on a peer that has died. */
#include "parallel/transport.h"

#include "base/memory.h"
#include "kernels/cuda/runtime/gpu.h"
#include "parallel/nccl/functions.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct NcclCommunicator {
    Communicator comm;
    Gpu *gpu;
    ncclComm_t communicator;
    CUevent computed;
    CUevent communicated;
    Watchdog earlier_watchdog;
} NcclCommunicator;

/* Done once NCCL has carried out the last call. For a collective, that means queued it. */
static bool poll_communicator(bool *done, void *subject, Error *err)
{
    const NcclCommunicator *self = subject;
    ncclResult_t state = ncclSuccess;
    if (!NCCL(err, ncclCommGetAsyncError, self->communicator, &state))
        return false;
    *done = state == ncclSuccess;
    return nccl_check(state, "NCCL failed", err);
}

/* The process group comes first, for it knows which rank failed and why. */
static bool comm_healthy(void *context, Error *err)
{
    NcclCommunicator *self = context;
    const Watchdog *earlier = &self->earlier_watchdog;
    bool done;
    return (!earlier->healthy || earlier->healthy(earlier->context, err)) &&
           group_healthy(self->comm.group, err) && poll_communicator(&done, self, err);
}

/* Must follow every call: before it, neither the communicator nor its stream may be used. */
static bool settle(NcclCommunicator *self, Error *err)
{
    return gpu_wait(self->gpu, poll_communicator, self, err);
}

static void nccl_close(Communicator *comm, bool failed)
{
    if (!comm)
        return;
    NcclCommunicator *self = (NcclCommunicator *)comm;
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
    comm->device->watchdog = self->earlier_watchdog;
    free(self);
}

/* A process's first call of NCCL looks for a network interface, and fails at once without one. */
static bool fail_to_start(Error *err)
{
    return fail_remedy(
        err, "NCCL needs a network interface that is up, even for one rank: see `ip link` "
             "and NCCL_SOCKET_IFNAME");
}

static bool connect_ranks(NcclCommunicator *self, Error *err)
{
    ProcessGroup *group = self->comm.group;
    ncclUniqueId id = {0};
    if (group->rank == 0 && !NCCL(err, ncclGetUniqueId, &id))
        return fail_to_start(err);
    if (!group_broadcast(group, &id, sizeof id, err))
        return false;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (!NCCL(err, ncclCommInitRankConfig, &self->communicator, group->size, id, group->rank,
              &config))
        return fail_to_start(err);
    self->comm.device->watchdog = (Watchdog){comm_healthy, self};
    return settle(self, err);
}

static bool nccl_open(Communicator **comm, ProcessGroup *group, Device *device, Error *err)
{
    *comm = NULL;
    if (device->backend != &cuda_backend)
        return refuse(err,
                      "NCCL connects only GPUs, and the back end is %s; use the host transport",
                      device->backend->name);
    if (!nccl_load(err))
        return false;
    NcclCommunicator *self = MEMORY_NEW(NcclCommunicator);
    self->comm = (Communicator){.transport = &nccl_transport, .group = group, .device = device};
    snprintf(self->comm.library, sizeof self->comm.library, "%.63s", nccl_version_text().text);
    self->gpu = (Gpu *)device;
    self->earlier_watchdog = device->watchdog;
    *comm = &self->comm;
    return gpu_enter(self->gpu, err) && gpu_event_new(&self->computed, self->gpu, err) &&
           gpu_event_new(&self->communicated, self->gpu, err) && connect_ranks(self, err);
}

static bool nccl_allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    return cuda_backend.allocate(memory, comm->device, bytes, err);
}

/* Makes the next collective follow the device's work so far. */
static bool follow_compute(NcclCommunicator *self, Error *err)
{
    Gpu *gpu = self->gpu;
    return gpu_enter(gpu, err) && gpu_order(gpu->compute, self->computed, gpu->collectives, err);
}

static bool nccl_join(Communicator *comm, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    Gpu *gpu = self->gpu;
    return gpu_enter(gpu, err) &&
           gpu_order(gpu->collectives, self->communicated, gpu->compute, err);
}

static bool nccl_all_reduce(Communicator *comm, int64_t *values, Range part, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    return follow_compute(self, err) &&
           NCCL(err, ncclAllReduce, values + part.first, values + part.first, part.count, ncclInt64,
                ncclSum, self->communicator, self->gpu->collectives) &&
           settle(self, err) && nccl_join(comm, err);
}

/* One collective on the part of a vector that `owner` has. */
typedef bool Rooted(NcclCommunicator *self, void *vector, Range owned, int owner, Error *err);

static bool reduce_to(NcclCommunicator *self, void *vector, Range owned, int owner, Error *err)
{
    int64_t *values = (int64_t *)vector + owned.first;
    return NCCL(err, ncclReduce, values, values, owned.count, ncclInt64, ncclSum, owner,
                self->communicator, self->gpu->collectives);
}

static bool broadcast_from(NcclCommunicator *self, void *vector, Range owned, int owner, Error *err)
{
    char *bytes = (char *)vector + owned.first;
    return NCCL(err, ncclBroadcast, bytes, bytes, owned.count, ncclUint8, owner, self->communicator,
                self->gpu->collectives);
}

static bool for_each_owner(Rooted *queue, NcclCommunicator *self, void *vector, int64_t slice,
                           Range part, Error *err)
{
    if (!nccl_check(nccl.ncclGroupStart(), "ncclGroupStart", err))
        return false;
    bool queued = true;
    for (int owner = 0; queued && owner < self->comm.group->size; owner++) {
        Range owned = slice_overlap(part, slice, owner);
        queued = !owned.count || queue(self, vector, owned, owner, err);
    }
    ncclResult_t ended = nccl.ncclGroupEnd();
    return queued && nccl_check(ended, "ncclGroupEnd", err);
}

static bool nccl_reduce(Communicator *comm, int64_t *values, int64_t slice, Range part, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    if (!follow_compute(self, err))
        return false;
    bool called = part.count == slice * comm->group->size
                      ? NCCL(err, ncclReduceScatter, values, values + slice * comm->group->rank,
                             slice, ncclInt64, ncclSum, self->communicator, self->gpu->collectives)
                      : for_each_owner(reduce_to, self, values, slice, part, err);
    return called && settle(self, err);
}

static bool nccl_all_gather(Communicator *comm, void *data, int64_t slice, Range part, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    if (!follow_compute(self, err))
        return false;
    bool called = part_is_nearly_whole(part, slice, comm->group->size)
                      ? NCCL(err, ncclAllGather, (char *)data + slice * comm->group->rank, data,
                             slice, ncclUint8, self->communicator, self->gpu->collectives)
                      : for_each_owner(broadcast_from, self, data, slice, part, err);
    return called && settle(self, err) && nccl_join(comm, err);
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
