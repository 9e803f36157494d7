/* Collectives by NCCL, on the stream in use and outside any CUDA graph. The communicator is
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
    return gpu_enter(self->gpu, err) && connect_ranks(self, err);
}

static bool nccl_allocate(void **memory, Communicator *comm, size_t bytes, Error *err)
{
    return cuda_backend.allocate(memory, comm->device, bytes, err);
}

static bool nccl_all_reduce(Communicator *comm, int64_t *values, int64_t count, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    return gpu_enter(self->gpu, err) &&
           NCCL(err, ncclAllReduce, values, values, count, ncclInt64, ncclSum, self->communicator,
                self->gpu->stream->handle) &&
           settle(self, err);
}

static bool nccl_reduce_scatter(Communicator *comm, int64_t *values, int64_t slice, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    int64_t *own = values + comm->group->rank * slice;
    return gpu_enter(self->gpu, err) &&
           NCCL(err, ncclReduceScatter, values, own, slice, ncclInt64, ncclSum, self->communicator,
                self->gpu->stream->handle) &&
           settle(self, err);
}

/* NCCL has ncclAlltoAll only from 2.28. */
static bool nccl_all_to_all(Communicator *comm, void *received, const void *sent,
                            int64_t slice_bytes, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    CUstream stream = self->gpu->stream->handle;
    if (!gpu_enter(self->gpu, err) || !nccl_check(nccl.ncclGroupStart(), "ncclGroupStart", err))
        return false;
    bool queued = true;
    for (int peer = 0; queued && peer < comm->group->size; peer++) {
        const char *from = (const char *)sent + peer * slice_bytes;
        char *to = (char *)received + peer * slice_bytes;
        queued =
            NCCL(err, ncclSend, from, slice_bytes, ncclUint8, peer, self->communicator, stream) &&
            NCCL(err, ncclRecv, to, slice_bytes, ncclUint8, peer, self->communicator, stream);
    }
    ncclResult_t ended = nccl.ncclGroupEnd();
    return queued && nccl_check(ended, "ncclGroupEnd", err) && settle(self, err);
}

static bool nccl_all_gather(Communicator *comm, void *data, int64_t slice_bytes, Error *err)
{
    NcclCommunicator *self = (NcclCommunicator *)comm;
    char *own = (char *)data + comm->group->rank * slice_bytes;
    return gpu_enter(self->gpu, err) &&
           NCCL(err, ncclAllGather, own, data, slice_bytes, ncclUint8, self->communicator,
                self->gpu->stream->handle) &&
           settle(self, err);
}

const Transport nccl_transport = {
    .name = "nccl",
    .available = nccl_load,
    .describe = nccl_describe,
    .open = nccl_open,
    .close = nccl_close,
    .allocate = nccl_allocate,
    .all_reduce = nccl_all_reduce,
    .reduce_scatter = nccl_reduce_scatter,
    .all_to_all = nccl_all_to_all,
    .all_gather = nccl_all_gather,
};
