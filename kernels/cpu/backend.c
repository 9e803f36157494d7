/* The CPU back end. A device is the thread that opened it, and a program is a list of functions. */
#include "base/arena.h"
#include "base/os/extensions.h"
#include "base/os/system.h"
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/widen.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* A call, and oneDNN's primitive for it or else our kernel. */
typedef struct CompiledCall {
    Call call;
    const CpuKernel *kernel;
    Primitive *primitive;
    bool widens;
} CompiledCall;

struct Program {
    CompiledCall *compiled_calls;
    int count;
};

typedef struct CpuDevice {
    Device base;
    const Isa *isa;
    Onednn *onednn;
    Arena arena;
    void **allocations;
    size_t allocation_count;
    int64_t allocated_bytes;
    void *scratch; /* one for all calls, so that it stays in cache */
    int64_t scratch_bytes;
    uint8_t readback[READBACK_SLOTS][READBACK_BYTES];
} CpuDevice;

static bool cpu_probe(DeviceProbe *probe, Error *err)
{
    const Isa *isa;
    *probe = (DeviceProbe){.devices = system_cores()};
    if (!isa_choose(&isa, err))
        return false;
    probe->bf16 = isa->level == ISA_AVX512_BF16 ? SUPPORT_NATIVE : SUPPORT_EMULATED;
    return true;
}

static void cpu_close(Device *device)
{
    CpuDevice *cpu = (CpuDevice *)device;
    if (!cpu)
        return;
    onednn_close(cpu->onednn);
    for (size_t i = 0; i < cpu->allocation_count; i++)
        free(cpu->allocations[i]);
    free(cpu->scratch);
    Arena arena = cpu->arena; /* holds the device itself */
    arena_free(&arena);
}

static bool open_with(Device **device, const Isa *isa, Error *err)
{
    Arena arena = {0};
    CpuDevice *cpu = ARENA_NEW(&arena, CpuDevice, 1);
    *cpu = (CpuDevice){.base.backend = &cpu_backend, .isa = isa, .arena = arena};
    if (!onednn_open(&cpu->onednn, &cpu->arena, isa->level, err)) {
        cpu_close(&cpu->base);
        return false;
    }
    isa_describe(cpu->base.model, sizeof cpu->base.model, isa);
    snprintf(cpu->base.libraries, sizeof cpu->base.libraries, "%s", onednn_version().text);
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
        facts_add(facts, "CPU library", "%s", device->libraries);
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
    if (posix_memalign(memory, huge ? HUGE_PAGE_BYTES : TENSOR_ALIGNMENT, size) != 0)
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

static bool reserve_scratch(CpuDevice *cpu, int64_t bytes, Error *err)
{
    if (bytes <= cpu->scratch_bytes)
        return true;
    void *scratch;
    if (!allocate_aligned(&scratch, (size_t)bytes, err))
        return false;
    free(cpu->scratch);
    cpu->scratch = scratch;
    cpu->scratch_bytes = bytes;
    return true;
}

/* Where bf16 is native, oneDNN beats a method that would widen to f32. With AMX, which we do not
 * use, it beats all of ours on dense matmuls and convolutions. */
static bool prefers_onednn(const CpuDevice *cpu, const CompiledCall *compiled)
{
    const Call *call = &compiled->call;
    if (cpu->isa->level != ISA_AVX512_BF16 || call->in[0].shape.type != TYPE_BF16 ||
        !cpu->isa->kernels[call->kernel]->choose)
        return false;
    bool dense = call->kernel == KERNEL_MATMUL || convolution_of(call).groups == 1;
    return compiled->widens || (dense && onednn_has_amx());
}

static bool compile_call(CompiledCall *compiled, CpuDevice *cpu, const Call *call, Error *err)
{
    const CpuKernel *kernel = cpu->isa->kernels[call->kernel];
    if (kernel->choose)
        kernel = kernel->choose(call);
    *compiled = (CompiledCall){.call = *call, .kernel = kernel};
    compiled->widens = call->in[0].shape.type == TYPE_BF16 && (!kernel || kernel->f32_only);
    if (prefers_onednn(cpu, compiled)) {
        if (!primitive_new(&compiled->primitive, cpu->onednn, call, err))
            return false;
        compiled->widens = compiled->widens && !compiled->primitive;
    }
    Scratch scratch = {0};
    Call planned = compiled->widens ? widen_call(call, &scratch) : *call;
    if (!kernel && !compiled->primitive &&
        !primitive_new(&compiled->primitive, cpu->onednn, &planned, err))
        return false;
    if (compiled->primitive)
        scratch.bytes += primitive_scratch_bytes(compiled->primitive);
    else if (kernel && kernel->scratch_bytes)
        scratch.bytes += kernel->scratch_bytes(&planned);
    return reserve_scratch(cpu, scratch.bytes, err);
}

static bool cpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err)
{
    CpuDevice *cpu = (CpuDevice *)device;
    CompiledCall *compiled_calls = ARENA_NEW(&cpu->arena, CompiledCall, count);
    for (int i = 0; i < count; i++)
        if (!compile_call(&compiled_calls[i], cpu, &calls[i], err))
            return fail_within(err, "a kernel from %s to %s", shape_text(calls[i].in[0].shape).text,
                               shape_text(calls[i].out[0].shape).text);
    *program = ARENA_NEW(&cpu->arena, Program, 1);
    **program = (Program){compiled_calls, count};
    return true;
}

static bool run_method(CpuDevice *cpu, const CompiledCall *compiled, const Call *call,
                       void *scratch, Error *err)
{
    if (compiled->primitive)
        return primitive_run(compiled->primitive, cpu->onednn, call, scratch, err);
    compiled->kernel->run(call, scratch);
    return true;
}

static bool run_widened(CpuDevice *cpu, const CompiledCall *compiled, Error *err)
{
    Scratch scratch = {.base = cpu->scratch};
    Call wide = widen_call(&compiled->call, &scratch);
    widen_inputs(&wide, &compiled->call, cpu->isa);
    if (!run_method(cpu, compiled, &wide, scratch_take(&scratch, 0), err))
        return false;
    round_output(&compiled->call, &wide, cpu->isa);
    return true;
}

static bool run_calls(CpuDevice *cpu, const Program *program, Error *err)
{
    bool ok = true;
    for (const CompiledCall *compiled = program->compiled_calls;
         ok && compiled < program->compiled_calls + program->count; compiled++)
        ok = compiled->widens ? run_widened(cpu, compiled, err)
                              : run_method(cpu, compiled, &compiled->call, cpu->scratch, err);
    return ok;
}

/* An x86 core can take a hundred times longer over a denormal, and the momentum of a dead unit
 * decays to one. So they count as zero there, in every program and nowhere else. */
static bool cpu_run(Device *device, Program *program, Error *err)
{
#ifdef __x86_64__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    bool ok = run_calls((CpuDevice *)device, program, err);
#ifdef __x86_64__
    _mm_setcsr(mode);
#endif
    return ok;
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
