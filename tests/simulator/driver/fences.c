/* Poisoned gaps between the tensors of one allocation.
 *
 * The product packs tensors tightly, and declare_tensors.c names those of each call. Copies and
 * libraries name their ranges, which can be checked. A kernel has only pointers, so it is given a
 * copy of each tensor between two fences of poison. No other work can tell: only a device's thread
 * touches its memory, and it runs one task at a time. */
#include "tests/simulator/driver/driver.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 48, FENCE_BYTES = 512, ALIGNMENT = 256 };

typedef struct FencedTask {
    bool (*run)(void *arguments);
    int count;
    Span tensors[MAX_TENSORS];          /* no two overlap */
    unsigned char *copies[MAX_TENSORS]; /* while it runs, of those that it points to */
    _Alignas(16) unsigned char arguments[];
} FencedTask;

/* On a host's thread, and on a device's. */
static _Thread_local FencedTask *pending, *running;

static CUdeviceptr span_end(Span span)
{
    return span.address + span.bytes;
}

/* Tensors that overlap become one, as when a result replaces an input. */
static void add_tensor(FencedTask *task, Span tensor)
{
    for (int i = task->count - 1; i >= 0; i--) {
        Span other = task->tensors[i];
        if (!span_overlaps(tensor, other))
            continue;
        int64_t end = sim_max((int64_t)span_end(tensor), (int64_t)span_end(other));
        tensor.address = sim_min((int64_t)tensor.address, (int64_t)other.address);
        tensor.bytes = end - tensor.address;
        task->tensors[i] = task->tensors[--task->count];
    }
    if (task->count == MAX_TENSORS)
        sim_abort("at most %d tensors in a call are simulated", MAX_TENSORS);
    task->tensors[task->count++] = tensor;
}

void sim_declare_tensor(const void *data, size_t bytes)
{
    if (!data) {
        free(pending);
        pending = NULL;
        return;
    }
    if (!pending)
        pending = sim_allocate(sizeof *pending);
    add_tensor(pending, (Span){(uintptr_t)data, bytes});
}

/* The tensor that holds the span, or -1. */
static int find_tensor(const FencedTask *task, Span span)
{
    for (int i = 0; i < task->count; i++)
        if (span.address >= task->tensors[i].address &&
            span_end(span) <= span_end(task->tensors[i]))
            return i;
    return -1;
}

bool fences_allow(Span span)
{
    return !pending || find_tensor(pending, span) >= 0;
}

/* Signalling NaNs, as fp32 and as bf16, that differ by place: arithmetic on one changes it, and so
 * does a move from one fence to another. */
static unsigned char poison_at(CUdeviceptr address)
{
    uint32_t word = 0xff81ff81 | ((uint32_t)(address / 4) * 2654435761U >> 10 & 0x003e003e);
    return (unsigned char)(word >> address % 4 * 8);
}

/* Leaves the copy as aligned as the tensor. */
static size_t room_before(Span tensor)
{
    return FENCE_BYTES + tensor.address % ALIGNMENT;
}

static unsigned char *copy_out(Span tensor)
{
    void *block;
    if (posix_memalign(&block, ALIGNMENT, room_before(tensor) + tensor.bytes + FENCE_BYTES))
        sim_abort("the host has no room for %zu bytes", tensor.bytes);
    unsigned char *copy = (unsigned char *)block + room_before(tensor);
    memcpy(copy, span_resolve(tensor), tensor.bytes);
    const int64_t fences[] = {-FENCE_BYTES, (int64_t)tensor.bytes};
    for (int side = 0; side < SIM_COUNT(fences); side++) {
        for (int64_t i = fences[side]; i < fences[side] + FENCE_BYTES; i++)
            copy[i] = poison_at(tensor.address + i);
        ASAN_POISON_MEMORY_REGION(copy + fences[side], FENCE_BYTES);
    }
    return copy;
}

static void copy_back(Span tensor, unsigned char *copy)
{
    const int64_t fences[] = {-FENCE_BYTES, (int64_t)tensor.bytes};
    for (int side = 0; side < SIM_COUNT(fences); side++) {
        ASAN_UNPOISON_MEMORY_REGION(copy + fences[side], FENCE_BYTES);
        for (int64_t i = fences[side]; i < fences[side] + FENCE_BYTES; i++)
            if (copy[i] != poison_at(tensor.address + i))
                sim_abort("it wrote outside its tensor, at byte %ld of %zu", i, tensor.bytes);
    }
    memcpy(span_resolve(tensor), copy, tensor.bytes);
    free(copy - room_before(tensor));
}

void fences_translate(uint64_t *word, int gpu, size_t offset)
{
    CUdeviceptr address = *word;
    memory_translate(word, gpu, offset);
    if (!running || *word == address)
        return;
    int i = find_tensor(running, (Span){address, 1});
    if (i < 0)
        sim_abort("the pointer at byte %zu of the arguments is to no tensor of the call", offset);
    if (!running->copies[i])
        running->copies[i] = copy_out(running->tensors[i]);
    *word = (uintptr_t)running->copies[i] + (address - running->tensors[i].address);
}

static bool run_fenced(void *arguments)
{
    FencedTask *task = running = arguments;
    bool finished = task->run(task->arguments);
    running = NULL;
    for (int i = 0; i < task->count; i++)
        if (task->copies[i])
            copy_back(task->tensors[i], task->copies[i]);
    return finished;
}

Task fences_surround(Task launch)
{
    if (!pending)
        return launch;
    size_t bytes = sizeof *pending + launch.bytes;
    FencedTask *fenced = sim_allocate(bytes);
    *fenced = *pending;
    fenced->run = launch.run;
    memcpy(fenced->arguments, launch.arguments, launch.bytes);
    free(pending);
    pending = fenced;
    return (Task){run_fenced, fenced, bytes, false};
}
