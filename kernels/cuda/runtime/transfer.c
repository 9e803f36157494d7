#include "kernels/cuda/runtime/transfer.h"

#include "kernels/cuda/runtime/inline_upload.h"
#include "kernels/cuda/runtime/launch_context.h"

#include <assert.h>
#include <string.h>

enum {
    RING_SLOTS = 32,   /* the host may be this many pieces ahead of the GPU */
    UPLOADS_AHEAD = 2, /* and at least this many uploads of the size that it announced */
    MIN_SLOT_BYTES = 1 << 20,
};

/* Pinned memory, and the event after the last work that uses it. */
typedef struct TransferSlot {
    char *host;
    CUevent done;
    char *staging; /* on the GPU; the ring's only */
} TransferSlot;

typedef struct Transfers {
    TransferSlot ring[RING_SLOTS]; /* the first slot's addresses are those of the allocations */
    size_t slot_bytes;
    int next;
    CUevent staged;
    TransferSlot readback[READBACK_SLOTS];
} Transfers;

static bool inline_upload(const LaunchContext *context, InlineUploadArguments *arguments,
                          Error *err)
{
    return launch_kernel(context, "inline_upload_kernel", 1, arguments, err);
}

/* No queued work may be using the old ring. */
static bool ring_resize(Gpu *gpu, size_t slot_bytes, Error *err)
{
    Transfers *transfers = gpu->transfers;
    TransferSlot *ring = transfers->ring;
    void *staging;
    void *pinned;
    if (!gpu_allocate(&staging, gpu, RING_SLOTS * slot_bytes, err) ||
        !DRIVER(err, cuMemHostAlloc, &pinned, RING_SLOTS * slot_bytes, 0))
        return false;
    TransferSlot old = ring[0];
    transfers->slot_bytes = slot_bytes;
    for (size_t i = 0; i < RING_SLOTS; i++) {
        ring[i].host = (char *)pinned + i * slot_bytes;
        ring[i].staging = (char *)staging + i * slot_bytes;
    }
    return !old.host || (DRIVER(err, cuMemFreeHost, old.host) && gpu_free(gpu, old.staging, err));
}

bool gpu_transfers_start(Gpu *gpu, Error *err)
{
    Transfers *transfers = gpu->transfers = ARENA_NEW(&gpu->arena, Transfers, 1);
    for (size_t i = 0; i < RING_SLOTS; i++)
        if (!gpu_event_new(&transfers->ring[i].done, gpu, err))
            return false;
    void *pinned;
    if (!DRIVER(err, cuMemHostAlloc, &pinned, (size_t)READBACK_SLOTS * READBACK_BYTES, 0))
        return false;
    for (size_t i = 0; i < READBACK_SLOTS; i++) {
        transfers->readback[i].host = (char *)pinned + i * READBACK_BYTES;
        if (!gpu_event_new(&transfers->readback[i].done, gpu, err))
            return false;
    }
    return ring_resize(gpu, MIN_SLOT_BYTES, err) && gpu_event_new(&transfers->staged, gpu, err) &&
           inline_upload(&(LaunchContext){.gpu = gpu, .dry_run = true}, NULL, err);
}

void gpu_transfers_stop(Gpu *gpu)
{
    const Transfers *transfers = gpu->transfers;
    if (transfers && transfers->ring[0].host)
        driver.cuMemFreeHost(transfers->ring[0].host);
    if (transfers && transfers->readback[0].host)
        driver.cuMemFreeHost(transfers->readback[0].host);
}

/* The slots get larger, not more numerous: each piece is several entries in the driver's queue, and
 * a call that finds that queue full blocks where no Watchdog can end it. */
bool gpu_expect_uploads(Device *device, size_t bytes, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    size_t slot_bytes =
        round_up(divide_up((int64_t)bytes, RING_SLOTS / UPLOADS_AHEAD), TENSOR_ALIGNMENT);
    return slot_bytes <= gpu->transfers->slot_bytes ||
           (gpu_enter(gpu, err) && gpu_wait_idle(gpu, err) && ring_resize(gpu, slot_bytes, err));
}

static size_t piece_bytes(const Gpu *gpu, size_t bytes, size_t offset)
{
    return smaller((int64_t)(bytes - offset), (int64_t)gpu->transfers->slot_bytes);
}

/* The piece crosses the bus at once, beside whatever the GPU is computing. Only the short copy from
 * the staging buffer to its place waits for its turn. */
static bool upload_piece(Gpu *gpu, void *to, const void *from, size_t bytes, Error *err)
{
    Transfers *transfers = gpu->transfers;
    const TransferSlot *slot = &transfers->ring[transfers->next];
    transfers->next = (transfers->next + 1) % RING_SLOTS;
    if (!gpu_wait_event(gpu, slot->done, err))
        return false;
    memcpy(slot->host, from, bytes);
    CUdeviceptr staging = gpu_address(slot->staging);
    return DRIVER(err, cuMemcpyHtoDAsync, staging, slot->host, bytes, gpu->copies) &&
           gpu_order(gpu->copies, transfers->staged, gpu->stream->handle, err) &&
           DRIVER(err, cuMemcpyDtoDAsync, gpu_address(to), staging, bytes, gpu->stream->handle) &&
           DRIVER(err, cuEventRecord, slot->done, gpu->stream->handle);
}

bool gpu_upload(Device *device, void *to, const void *from, size_t bytes, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    if (bytes && bytes <= INLINE_UPLOAD_BYTES) {
        InlineUploadArguments arguments = {.to = to, .count = bytes};
        memcpy(arguments.bytes, from, bytes);
        return inline_upload(&(LaunchContext){.gpu = gpu}, &arguments, err);
    }
    for (size_t offset = 0; offset < bytes; offset += gpu->transfers->slot_bytes)
        if (!upload_piece(gpu, (char *)to + offset, (const char *)from + offset,
                          piece_bytes(gpu, bytes, offset), err))
            return false;
    return true;
}

static bool slot_fill(Gpu *gpu, const TransferSlot *slot, const void *from, size_t bytes,
                      Error *err)
{
    return DRIVER(err, cuMemcpyDtoHAsync, slot->host, gpu_address(from), bytes,
                  gpu->stream->handle) &&
           DRIVER(err, cuEventRecord, slot->done, gpu->stream->handle);
}

static bool slot_read(Gpu *gpu, const TransferSlot *slot, void *to, size_t bytes, Error *err)
{
    if (!gpu_wait_event(gpu, slot->done, err))
        return false;
    memcpy(to, slot->host, bytes);
    return true;
}

/* Later pieces cross the bus while the host copies earlier ones out. */
bool gpu_download(Device *device, void *to, const void *from, size_t bytes, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err) || !gpu_wait_idle(gpu, err))
        return false;
    const TransferSlot *ring = gpu->transfers->ring;
    size_t slot_bytes = gpu->transfers->slot_bytes;
    size_t asked = 0;
    for (size_t read = 0; read < bytes; read += slot_bytes) {
        for (; asked < bytes && (asked - read) / slot_bytes < RING_SLOTS; asked += slot_bytes)
            if (!slot_fill(gpu, &ring[asked / slot_bytes % RING_SLOTS], (const char *)from + asked,
                           piece_bytes(gpu, bytes, asked), err))
                return false;
        if (!slot_read(gpu, &ring[read / slot_bytes % RING_SLOTS], (char *)to + read,
                       piece_bytes(gpu, bytes, read), err))
            return false;
    }
    return true;
}

bool gpu_begin_readback(Device *device, int slot, const void *from, size_t bytes, Error *err)
{
    assert(slot >= 0 && slot < READBACK_SLOTS && bytes <= READBACK_BYTES);
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && slot_fill(gpu, &gpu->transfers->readback[slot], from, bytes, err);
}

bool gpu_end_readback(Device *device, int slot, void *to, size_t bytes, Error *err)
{
    assert(slot >= 0 && slot < READBACK_SLOTS && bytes <= READBACK_BYTES);
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && slot_read(gpu, &gpu->transfers->readback[slot], to, bytes, err);
}

bool gpu_pin(Device *device, void *memory, size_t bytes, Error *err)
{
    return gpu_enter((Gpu *)device, err) &&
           (DRIVER(err, cuMemHostRegister, memory, bytes, 0) ||
            fail_within(err, "cannot pin %s of host memory", bytes_text((int64_t)bytes).text));
}

bool gpu_unpin(Device *device, void *memory, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    return gpu_enter(gpu, err) && gpu_wait_idle(gpu, err) &&
           DRIVER(err, cuMemHostUnregister, memory);
}

bool gpu_copy(Device *device, void *to, const void *from, size_t bytes, CopyKind kind, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    CUstream stream = gpu->stream->handle;
    if (!gpu_enter(gpu, err))
        return false;
    if (kind == COPY_TO_HOST)
        return DRIVER(err, cuMemcpyDtoHAsync, to, gpu_address(from), bytes, stream);
    if (kind == COPY_TO_DEVICE)
        return DRIVER(err, cuMemcpyHtoDAsync, gpu_address(to), from, bytes, stream);
    return DRIVER(err, cuMemcpyDtoDAsync, gpu_address(to), gpu_address(from), bytes, stream);
}
