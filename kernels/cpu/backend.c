/* The CPU back end. A device is the thread that opened it and a pool of others, and a program is a
 * list of calls. */
#include "base/arena.h"
#include "base/os/extensions.h"
#include "base/os/system.h"
#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/kernel.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Kernels index their scratch with 32 bits. */
#define MAX_OWN_SCRATCH_BYTES (INT32_MAX * (int64_t)sizeof(float))

struct Program {
    Call *calls;
    int count;
};

typedef struct CpuDevice {
    Device base;
    const Isa *isa;
    ThreadPool *pool;
    int threads;
    Arena arena;
    void **allocations;
    size_t allocation_count;
    int64_t allocated_bytes;
    /* One for all calls, so that it stays in cache: each thread's own, and then what they share. */
    char *scratch;
    int64_t scratch_bytes, own_bytes, shared_bytes;
    uint8_t readback[READBACK_SLOTS][READBACK_BYTES];
} CpuDevice;

static bool cpu_probe(DeviceProbe *probe, Error *err)
{
    const Isa *isa;
    *probe = (DeviceProbe){.devices = system_cores()};
    if (!isa_choose(&isa, err))
        return false;
    probe->bf16 = isa->level == ISA_AVX512_BF16 ? SUPPORT_NATIVE : SUPPORT_EMULATED;
    probe->fp16 = SUPPORT_EMULATED;
    return true;
}

static void cpu_close(Device *device)
{
    CpuDevice *cpu = (CpuDevice *)device;
    if (!cpu)
        return;
    thread_pool_free(cpu->pool);
    for (size_t i = 0; i < cpu->allocation_count; i++)
        aligned_free(cpu->allocations[i]);
    aligned_free(cpu->scratch);
    Arena arena = cpu->arena; /* holds the device itself */
    arena_free(&arena);
}

static bool cpu_set_threads(Device *device, int threads, Error *err)
{
    CpuDevice *cpu = (CpuDevice *)device;
    assert(!cpu->scratch);
    thread_pool_free(cpu->pool);
    cpu->threads = threads;
    return thread_pool_new(&cpu->pool, threads, err);
}

static bool open_with(Device **device, const Isa *isa, Error *err)
{
    Arena arena = {0};
    CpuDevice *cpu = ARENA_NEW(&arena, CpuDevice, 1);
    *cpu = (CpuDevice){
        .base = {.backend = &cpu_backend, .libraries = "none"}, .isa = isa, .arena = arena};
    if (!cpu_set_threads(&cpu->base, 1, err)) {
        cpu_close(&cpu->base);
        return false;
    }
    isa_describe(cpu->base.model, sizeof cpu->base.model, isa);
    cpu->base.portable_f32 = FLUSHES_DENORMALS && isa->level != ISA_SSE2;
    cpu->base.portable_bf16 = cpu->base.portable_f32 && isa->level != ISA_AVX512_BF16;
    *device = &cpu->base;
    return true;
}

static bool cpu_open(Device **device, int ordinal, Error *err)
{
    (void)ordinal;
    *device = NULL;
    const Isa *isa;
    return isa_choose(&isa, err) && open_with(device, isa, err);
}

bool cpu_open_portable(Device **device, Error *err)
{
    *device = NULL;
    return open_with(device, isa_portable(), err);
}

static void cpu_describe(Facts *facts)
{
    DeviceProbe probe;
    Device *device;
    Error err;
    if (!cpu_open(&device, 0, &err) || !cpu_probe(&probe, &err)) {
        facts_add_lack(facts, "CPU", err.message);
    } else {
        facts_add(facts, "CPU", "%s, %d usable core%s, %s, %s bf16", device->model, probe.devices,
                  probe.devices == 1 ? "" : "s", bytes_text(system_memory_bytes()).text,
                  probe.bf16 == SUPPORT_NATIVE ? "native" : "emulated");
    }
    cpu_close(device);
}

static bool allocate_aligned(void **memory, size_t bytes, Error *err)
{
    bool huge = bytes >= HUGE_PAGE_BYTES / 2;
    /* Linux would promise more than it has, and kill the process later. */
    if (huge && bytes > (size_t)system_memory_bytes())
        return fail_memory(err, "cannot allocate %s: this process may use %s of memory",
                           bytes_text((int64_t)bytes).text, bytes_text(system_memory_bytes()).text);
    size_t size = huge ? (size_t)round_up((int64_t)bytes, HUGE_PAGE_BYTES) : bytes;
    *memory = aligned_new(huge ? HUGE_PAGE_BYTES : TENSOR_ALIGNMENT, size);
    if (!*memory)
        return fail_memory(err, "cannot allocate %s: out of memory",
                           bytes_text((int64_t)bytes).text);
    if (huge)
        pages_prefer_huge(*memory, size);
    return true;
}

static bool cpu_allocate(void **memory, Device *device, size_t bytes, Error *err)
{
    CpuDevice *cpu = (CpuDevice *)device;
    if (!allocate_aligned(memory, bytes, err))
        return false;
    ARENA_APPEND(&cpu->arena, cpu->allocations, cpu->allocation_count, *memory);
    cpu->allocated_bytes += (int64_t)bytes;
    return true;
}

static bool cpu_memory(DeviceMemory *memory, Device *device, Error *err)
{
    (void)err;
    const CpuDevice *cpu = (const CpuDevice *)device;
    memory->total = system_memory_bytes();
    memory->free = memory->total - cpu->allocated_bytes - cpu->scratch_bytes;
    return true;
}

static bool cpu_zero(Device *device, void *memory, size_t bytes, Error *err)
{
    (void)device, (void)err;
    memset(memory, 0, bytes);
    return true;
}

static bool cpu_copy(Device *device, void *to, const void *from, size_t bytes, Error *err)
{
    (void)device, (void)err;
    memcpy(to, from, bytes);
    return true;
}

static bool cpu_begin_readback(Device *device, int slot, const void *from, size_t bytes, Error *err)
{
    assert(slot >= 0 && slot < READBACK_SLOTS && bytes <= READBACK_BYTES);
    return cpu_copy(device, ((CpuDevice *)device)->readback[slot], from, bytes, err);
}

static bool cpu_end_readback(Device *device, int slot, void *to, size_t bytes, Error *err)
{
    assert(slot >= 0 && slot < READBACK_SLOTS && bytes <= READBACK_BYTES);
    return cpu_copy(device, to, ((CpuDevice *)device)->readback[slot], bytes, err);
}

static bool reserve_scratch(CpuDevice *cpu, Error *err)
{
    int64_t bytes = larger(TENSOR_ALIGNMENT, cpu->threads * cpu->own_bytes + cpu->shared_bytes);
    if (bytes <= cpu->scratch_bytes)
        return true;
    void *scratch;
    if (!allocate_aligned(&scratch, (size_t)bytes, err))
        return false;
    aligned_free(cpu->scratch);
    cpu->scratch = scratch;
    cpu->scratch_bytes = bytes;
    return true;
}

static bool compile_call(CpuDevice *cpu, const Call *call, Error *err)
{
    CpuLaunch launch = {.threads = cpu->threads, .sizing = true};
    isa_run(cpu->isa, call, &launch);
    if (launch.own_bytes > MAX_OWN_SCRATCH_BYTES)
        return fail_memory(err, "a thread would need %s of working memory; make the layer smaller",
                           bytes_text(launch.own_bytes).text);
    cpu->own_bytes = larger(cpu->own_bytes, launch.own_bytes);
    cpu->shared_bytes = larger(cpu->shared_bytes, launch.shared.bytes);
    return reserve_scratch(cpu, err);
}

static bool cpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err)
{
    CpuDevice *cpu = (CpuDevice *)device;
    for (int i = 0; i < count; i++)
        if (!compile_call(cpu, &calls[i], err))
            return fail_within(err, "a kernel from %s to %s", shape_text(calls[i].in[0].shape).text,
                               shape_text(calls[i].out[0].shape).text);
    *program = ARENA_NEW(&cpu->arena, Program, 1);
    **program = (Program){arena_copy(&cpu->arena, calls, count * sizeof *calls), count};
    return true;
}

static bool cpu_run(Device *device, Program *program, Error *err)
{
    (void)err;
    const CpuDevice *cpu = (const CpuDevice *)device;
    uint64_t mode = float_mode_set(FLOAT_MODE_OF_KERNELS);
    for (const Call *call = program->calls; call < program->calls + program->count; call++) {
        CpuLaunch launch = {.pool = cpu->pool,
                            .threads = cpu->threads,
                            .shared.base = cpu->scratch + cpu->threads * cpu->own_bytes,
                            .own = cpu->scratch,
                            .own_bytes = cpu->own_bytes};
        isa_run(cpu->isa, call, &launch);
        assert(launch.shared.bytes <= cpu->shared_bytes);
    }
    float_mode_set(mode);
    return true;
}

struct DeviceEvent {
    double seconds;
};

static bool cpu_new_event(DeviceEvent **event, Device *device, Error *err)
{
    (void)err;
    *event = ARENA_NEW(&((CpuDevice *)device)->arena, DeviceEvent, 1);
    return true;
}

static bool cpu_event(Device *device, DeviceEvent *event, const char *next, Error *err)
{
    (void)device, (void)next, (void)err;
    event->seconds = system_seconds();
    return true;
}

static bool cpu_interval(double *seconds, Device *device, DeviceEvent *from, DeviceEvent *to,
                         Error *err)
{
    (void)device, (void)err;
    *seconds = to->seconds - from->seconds;
    return true;
}

const Backend cpu_backend = {
    .name = "cpu",
    .device_noun = "CPU device",
    .first_device_name = "the CPU",
    .fast_precision_needs = "a GPU",
    .self_test_caveat = " No GPU was tested.",
    .uses_host_memory = true,
    .devices_are_threads = true,
    .fuses_norms = true,
    .probe = cpu_probe,
    .describe = cpu_describe,
    .open = cpu_open,
    .set_threads = cpu_set_threads,
    .close = cpu_close,
    .memory = cpu_memory,
    .allocate = cpu_allocate,
    .zero = cpu_zero,
    .upload = cpu_copy,
    .download = cpu_copy,
    .begin_readback = cpu_begin_readback,
    .end_readback = cpu_end_readback,
    .compile = cpu_compile,
    .run = cpu_run,
    .new_event = cpu_new_event,
    .event = cpu_event,
    .interval = cpu_interval,
};
