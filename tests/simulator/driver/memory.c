/* Device memory and pinned host memory.
 *
 * A device address is a number that no CPU can load from: a tag, the allocation's slot and an
 * offset. The bytes lie elsewhere, between guard pages, and only running work learns where. */
#include "tests/simulator/driver/driver.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    TAG = 0x5d5,
    TAG_SHIFT = 52,
    SLOT_SHIFT = 36,
    SLOTS = 1 << (TAG_SHIFT - SLOT_SHIFT),
    ALIGNMENT = 256,
    GUARD_BYTES = 1 << 20,
    TILE_BYTES = 4 << 20,
};

/* Leaves room in the slot for a pointer just below its allocation. */
#define FIRST_OFFSET (1ULL << 32)
#define SLOT_BYTES (1ULL << SLOT_SHIFT)

typedef struct Allocation {
    unsigned char *data; /* NULL in a free slot */
    size_t bytes;
    int gpu;
} Allocation;

typedef struct Pinned {
    struct Pinned *next;
    Allocation allocation;
    bool is_registered; /* the program owns the memory */
} Pinned;

static pthread_mutex_t memory_mutex = PTHREAD_MUTEX_INITIALIZER;
static Allocation slots[SLOTS];
static int latest_slot;
static size_t used[MAX_GPUS];
static Pinned *pinned;

static size_t round_to(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

static size_t whole_pages(size_t bytes)
{
    return round_to(bytes, (size_t)getpagesize());
}

/* A file of poison. Mapping it privately makes memory start as NaN without costing pages. */
static int poison_file(void)
{
    static int file = -1;
    if (file < 0) {
        void *tile = sim_allocate(TILE_BYTES);
        sim_poison(tile, TILE_BYTES);
        file = memfd_create("poison", MFD_CLOEXEC);
        if (file < 0 || write(file, tile, TILE_BYTES) != TILE_BYTES)
            sim_abort("cannot make a file in memory");
        free(tile);
    }
    return file;
}

/* The data ends as near to the upper guard as its alignment allows. */
static Allocation allocation_new(size_t bytes, int gpu)
{
    size_t mapped = whole_pages(bytes);
    unsigned char *start = mmap(NULL, mapped + (size_t)2 * GUARD_BYTES, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        sim_abort("the host cannot map %zu bytes", bytes);
    start += GUARD_BYTES;
    for (size_t done = 0; done < mapped; done += TILE_BYTES)
        if (mmap(start + done, (size_t)sim_min(TILE_BYTES, (int64_t)(mapped - done)),
                 PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file(),
                 0) == MAP_FAILED)
            sim_abort("the host cannot map %zu bytes", bytes);
    size_t before = mapped - round_to(bytes, ALIGNMENT);
    ASAN_POISON_MEMORY_REGION(start, before);
    ASAN_POISON_MEMORY_REGION(start + before + bytes, mapped - before - bytes);
    return (Allocation){start + before, bytes, gpu};
}

static void check_untouched(const unsigned char *start, size_t from, size_t to, size_t bytes)
{
    ASAN_UNPOISON_MEMORY_REGION(start + from, to - from);
    for (size_t i = from; i < to; i++)
        if (start[i] != (unsigned char)(SIM_POISON >> i % 4 * 8))
            sim_abort("something wrote just outside an allocation of %zu bytes", bytes);
}

static void allocation_free(Allocation *allocation)
{
    size_t mapped = whole_pages(allocation->bytes);
    size_t before = mapped - round_to(allocation->bytes, ALIGNMENT);
    unsigned char *start = allocation->data - before;
    check_untouched(start, 0, before, allocation->bytes);
    check_untouched(start, before + allocation->bytes, mapped, allocation->bytes);
    munmap(start - GUARD_BYTES, mapped + (size_t)2 * GUARD_BYTES);
    allocation->data = NULL;
}

static void slot_free(Allocation *slot)
{
    used[slot->gpu] -= slot->bytes;
    allocation_free(slot);
}

static Allocation *slot_of(CUdeviceptr address)
{
    return address >> TAG_SHIFT == TAG ? &slots[(address >> SLOT_SHIFT) % SLOTS] : NULL;
}

static int64_t offset_of(CUdeviceptr address)
{
    return (int64_t)(address % SLOT_BYTES) - (int64_t)FIRST_OFFSET;
}

static bool contains(const Allocation *allocation, int64_t offset, size_t bytes)
{
    return offset >= 0 && bytes <= allocation->bytes && (size_t)offset <= allocation->bytes - bytes;
}

bool span_check(Span span, int gpu, size_t alignment, const char *name)
{
    HOLD(memory_mutex);
    if (!span.bytes)
        return true;
    const Allocation *slot = slot_of(span.address);
    REQUIRE(slot, false, "%s (%#llx) is not a device address", name, span.address);
    REQUIRE(slot->data, false, "%s has been freed", name);
    REQUIRE(slot->gpu == gpu, false, "%s belongs to GPU %d, not to GPU %d", name, slot->gpu, gpu);
    REQUIRE(contains(slot, offset_of(span.address), span.bytes), false,
            "%s (%zu bytes at offset %lld) leaves its allocation of %zu bytes", name, span.bytes,
            (long long)offset_of(span.address), slot->bytes);
    REQUIRE(fences_allow(span), false, "%s (%zu bytes) leaves its tensor", name, span.bytes);
    REQUIRE(span.address % alignment == 0, false, "%s is not aligned to %zu bytes", name,
            alignment);
    return true;
}

void *span_resolve(Span span)
{
    HOLD(memory_mutex);
    if (!span.bytes)
        return NULL;
    const Allocation *slot = slot_of(span.address);
    if (!slot || !slot->data || !contains(slot, offset_of(span.address), span.bytes))
        sim_abort("the memory at %#llx was freed before this work ran", span.address);
    return slot->data + offset_of(span.address);
}

static bool is_pinned(uintptr_t address, size_t bytes)
{
    for (const Pinned *block = pinned; block; block = block->next) {
        int64_t offset = (int64_t)(address - (uintptr_t)block->allocation.data);
        if (contains(&block->allocation, offset, bytes))
            return true;
    }
    return false;
}

bool memory_is_pinned(const void *memory, size_t bytes)
{
    HOLD(memory_mutex);
    return is_pinned((uintptr_t)memory, bytes);
}

void memory_translate(uint64_t *word, int gpu, size_t offset)
{
    HOLD(memory_mutex);
    const Allocation *slot = slot_of(*word);
    if (!slot) {
        if (*word && !is_pinned(*word, 0))
            sim_abort("the pointer at byte %zu of the arguments is to pageable memory", offset);
        return;
    }
    if (!slot->data)
        sim_abort("the pointer at byte %zu of the arguments is to freed memory", offset);
    if (slot->gpu != gpu)
        sim_abort("the pointer at byte %zu of the arguments belongs to GPU %d, not to GPU %d",
                  offset, slot->gpu, gpu);
    *word = (uintptr_t)slot->data + (uint64_t)offset_of(*word);
}

static bool reserve(CUdeviceptr *address, size_t bytes, int gpu)
{
    HOLD(memory_mutex);
    if (bytes > device_capacity(gpu) - used[gpu] || bytes > SLOT_BYTES - FIRST_OFFSET)
        return false;
    /* Slots are taken in turn, so that a stale address stays invalid for long. */
    for (int tried = 0; tried < SLOTS; tried++) {
        latest_slot = (latest_slot + 1) % SLOTS;
        if (!slots[latest_slot].data) {
            slots[latest_slot] = allocation_new(bytes, gpu);
            used[gpu] += bytes;
            *address = ((CUdeviceptr)TAG << TAG_SHIFT) + latest_slot * SLOT_BYTES + FIRST_OFFSET;
            return true;
        }
    }
    return false;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    ENTER(NEEDS_NO_CAPTURE);
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
    return reserve(address, bytes, driver_context->gpu) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult free_device(CUdeviceptr address)
{
    HOLD(memory_mutex);
    Allocation *slot = slot_of(address);
    REQUIRE(slot && slot->data && offset_of(address) == 0, CUDA_ERROR_INVALID_VALUE,
            "%#llx is not the start of an allocation", address);
    REQUIRE(slot->gpu == driver_context->gpu, CUDA_ERROR_INVALID_VALUE,
            "the memory belongs to GPU %d, but GPU %d is current", slot->gpu, driver_context->gpu);
    slot_free(slot);
    return CUDA_SUCCESS;
}

/* Freeing waits for the whole device, a collective without its peer included. */
CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(NEEDS_NO_CAPTURE);
    if (!address)
        return CUDA_SUCCESS;
    schedule_drain(driver_context);
    return free_device(address);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    ENTER(NEEDS_CONTEXT);
    *total_bytes = device_capacity(driver_context->gpu);
    *free_bytes = *total_bytes - used[driver_context->gpu];
    return CUDA_SUCCESS;
}

static void *pin(Allocation allocation, bool is_registered)
{
    Pinned *block = sim_allocate(sizeof *block);
    *block = (Pinned){pinned, allocation, is_registered};
    pinned = block;
    return allocation.data;
}

static void *allocate_pinned(size_t bytes)
{
    HOLD(memory_mutex);
    return pin(allocation_new(bytes, driver_context->gpu), false);
}

static CUresult register_pinned(unsigned char *memory, size_t bytes)
{
    HOLD(memory_mutex);
    Span span = {(uintptr_t)memory, bytes};
    for (const Pinned *block = pinned; block; block = block->next)
        REQUIRE(!span_overlaps(span,
                               (Span){(uintptr_t)block->allocation.data, block->allocation.bytes}),
                CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
                "a part of the memory is pinned already");
    pin((Allocation){memory, bytes, driver_context->gpu}, true);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags)
{
    ENTER(NEEDS_NO_CAPTURE);
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "flags are not simulated");
    REQUIRE(memory && bytes, CUDA_ERROR_INVALID_VALUE, "there is no memory to pin");
    return register_pinned(memory, bytes);
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    ENTER(NEEDS_NO_CAPTURE);
    REQUIRE(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *memory = bytes ? allocate_pinned(bytes) : NULL;
    return CUDA_SUCCESS;
}

/* Frees the block at `memory`, or if that is NULL every block of `gpu`. Returns whether there was
 * one. */
static bool unpin(const void *memory, bool is_registered, int gpu)
{
    HOLD(memory_mutex);
    bool found = false;
    for (Pinned **link = &pinned; *link;) {
        Pinned *block = *link;
        bool is_named = block->allocation.data == memory && block->is_registered == is_registered;
        if (memory ? !is_named : block->allocation.gpu != gpu) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        if (!block->is_registered)
            allocation_free(&block->allocation);
        free(block);
        found = true;
    }
    return found;
}

CUresult cuMemFreeHost(void *memory)
{
    ENTER(NEEDS_NO_CAPTURE);
    schedule_drain(driver_context);
    REQUIRE(!memory || unpin(memory, false, -1), CUDA_ERROR_INVALID_VALUE,
            "%p is not the start of pinned memory", memory);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
    ENTER(NEEDS_NO_CAPTURE);
    REQUIRE(memory && unpin(memory, true, -1), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
            "%p is not the start of registered memory", memory);
    return CUDA_SUCCESS;
}

void memory_release(int gpu)
{
    unpin(NULL, false, gpu);
    HOLD(memory_mutex);
    for (int i = 0; i < SLOTS; i++)
        if (slots[i].data && slots[i].gpu == gpu)
            slot_free(&slots[i]);
}
