#include "kernels/check/backend_check.h"

#include "base/arena.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* One of the device's allocations, and its copy on the host. */
typedef struct Mirror {
    char *device;
    char *host;
    size_t bytes;
} Mirror;

/* A call, and the same on the mirrors. Each is compiled when it first runs. */
typedef struct CheckedPair {
    Call call;
    Call on_cpu;
    Program *program;
    Program *on_cpu_program;
} CheckedPair;

struct Program {
    CheckedPair *pairs;
    int count;
};

static struct Checker {
    Backend backend;
    const Backend *subject;
    BackendCheck *check;
    Device *reference;
    Arena arena;
    Mirror *mirrors;
    int mirror_count;
} checker;

static void *mirrored(const void *address)
{
    for (int i = 0; address && i < checker.mirror_count; i++) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)checker.mirrors[i].device;
        if (offset < checker.mirrors[i].bytes)
            return checker.mirrors[i].host + offset;
    }
    assert(!address);
    return NULL;
}

static bool checked_open(Device **device, int ordinal, Error *err)
{
    if (!cpu_open_portable(&checker.reference, err) || !checker.subject->open(device, ordinal, err))
        return false;
    (*device)->backend = &checker.backend;
    return true;
}

static void checked_close(Device *device)
{
    device->backend = checker.subject;
    checker.subject->close(device);
    cpu_backend.close(checker.reference);
    arena_free(&checker.arena);
}

static bool checked_zero(Device *device, void *memory, size_t bytes, Error *err)
{
    memset(mirrored(memory), 0, bytes);
    return checker.subject->zero(device, memory, bytes, err);
}

static bool checked_allocate(void **memory, Device *device, size_t bytes, Error *err)
{
    void *host;
    if (!checker.subject->allocate(memory, device, bytes, err) ||
        !cpu_backend.allocate(&host, checker.reference, bytes, err))
        return false;
    Mirror mirror = {*memory, host, bytes};
    ARENA_APPEND(&checker.arena, checker.mirrors, checker.mirror_count, mirror);
    return checked_zero(device, *memory, bytes, err);
}

/* Each upload is read back, so that a bad copy is not taken for a wrong kernel. */
static bool checked_upload(Device *device, void *to, const void *from, size_t bytes, Error *err)
{
    if (!bytes)
        return true;
    if (!checker.subject->upload(device, to, from, bytes, err) ||
        !checker.subject->download(device, mirrored(to), to, bytes, err))
        return false;
    if (memcmp(mirrored(to), from, bytes) != 0)
        return fail(err, "%zu bytes came back changed from the device", bytes);
    return true;
}

static bool checked_compile(Program **program, Device *device, const Call *calls, int count,
                            Error *err)
{
    (void)device, (void)err;
    CheckedPair *pairs = ARENA_NEW(&checker.arena, CheckedPair, count);
    for (int n = 0; n < count; n++) {
        Call on_cpu = calls[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            on_cpu.in[i].data = mirrored(on_cpu.in[i].data);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            on_cpu.out[i].data = mirrored(on_cpu.out[i].data);
        pairs[n] = (CheckedPair){.call = calls[n], .on_cpu = on_cpu};
    }
    *program = arena_copy(&checker.arena, &(Program){pairs, count}, sizeof(Program));
    return true;
}

static size_t output_bytes(const Call *call, int output)
{
    return call->out[output].data ? shape_bytes(call->out[output].shape) : 0;
}

/* The same call, with new host memory for its outputs. */
static Call *with_new_outputs(Arena *arena, const Call *call)
{
    Call *copy = arena_copy(arena, call, sizeof *call);
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (call->out[i].data)
            copy->out[i].data = arena_allocate(arena, output_bytes(call, i));
    return copy;
}

static void outputs_copy(const Call *to, const Call *from)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(to, i))
            memcpy(to->out[i].data, from->out[i].data, output_bytes(to, i));
}

static bool outputs_equal(const Call *a, const Call *b)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(a, i) && memcmp(a->out[i].data, b->out[i].data, output_bytes(a, i)) != 0)
            return false;
    return true;
}

/* Gives the device's outputs what their mirrors hold. */
static bool send_mirrors(Device *device, const CheckedPair *pair, Error *err)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(&pair->call, i) &&
            !checker.subject->upload(device, pair->call.out[i].data, pair->on_cpu.out[i].data,
                                     output_bytes(&pair->call, i), err))
            return false;
    return true;
}

static bool run_on_device(const Call *found, Device *device, CheckedPair *pair, Error *err)
{
    const Backend *subject = checker.subject;
    if (!pair->program && !subject->compile(&pair->program, device, &pair->call, 1, err))
        return false;
    if (!subject->run(device, pair->program, err))
        return false;
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(&pair->call, i) &&
            !subject->download(device, found->out[i].data, pair->call.out[i].data,
                               output_bytes(&pair->call, i), err))
            return false;
    return true;
}

static bool run_on_mirrors(CheckedPair *pair, Error *err)
{
    if (!pair->on_cpu_program &&
        !cpu_backend.compile(&pair->on_cpu_program, checker.reference, &pair->on_cpu, 1, err))
        return false;
    return cpu_backend.run(checker.reference, pair->on_cpu_program, err);
}

/* Leaves the mirrors as they were. */
static bool compare(Mismatch *mismatch, const Call *found, CheckedPair *pair, Arena *scratch,
                    Error *err)
{
    const Call *on_cpu = &pair->on_cpu;
    Call *before = with_new_outputs(scratch, on_cpu), *expected = with_new_outputs(scratch, on_cpu);
    outputs_copy(before, on_cpu);
    if (!run_on_mirrors(pair, err))
        return false;
    outputs_copy(expected, on_cpu);
    outputs_copy(on_cpu, before);
    *mismatch = mismatch_of(on_cpu, found, expected);
    return true;
}

/* These two kernels take a ReLU's derivative from an argument that they compute, and one within
 * rounding of the kink may fall either way. So the answer for a slightly different bias is right
 * too. */
static bool compare_across_kinks(Mismatch *least, const Call *found, CheckedPair *pair,
                                 Arena *scratch, Error *err)
{
    enum { BIAS_INPUT = 4 };
    static const float nudges[] = {0x1p-20F, -0x1p-20F};
    KernelId kernel = pair->call.kernel;
    if (kernel != KERNEL_BATCH_NORM_GRADIENT && kernel != KERNEL_GROUP_NORM_GRADIENT)
        return true;
    Shape shape = pair->on_cpu.in[BIAS_INPUT].shape;
    float *bias = pair->on_cpu.in[BIAS_INPUT].data;
    const float *stated = arena_copy(scratch, bias, shape_bytes(shape));
    for (int n = 0; n < COUNT_OF(nudges); n++) {
        for (int64_t i = 0; i < shape_elements(shape); i++)
            bias[i] = stated[i] + nudges[n] * (1 + fabsf(stated[i]));
        Mismatch other;
        if (!compare(&other, found, pair, scratch, err))
            return false;
        if (mismatch_share(other) < mismatch_share(*least))
            *least = other;
    }
    memcpy(bias, stated, shape_bytes(shape));
    return true;
}

static void record_failure(BackendCheck *check, CheckOutcome outcome, const char *cause)
{
    Finding *finding = &check->findings[check->kernel];
    finding->outcome = outcome;
    snprintf(finding->detail, sizeof finding->detail, "in %s, %s: %.600s", check->occasion,
             check->shapes.text, cause);
}

bool backend_check_blame(BackendCheck *check, CheckOutcome outcome, const char *cause)
{
    if (!check->is_in_call)
        return false;
    check->is_in_call = false;
    record_failure(check, outcome, cause);
    return true;
}

static void record(BackendCheck *check, Mismatch mismatch, bool repeats)
{
    Finding *finding = &check->findings[check->kernel];
    finding->outcome = OUTCOME_RIGHT;
    finding->calls++;
    if (mismatch_share(mismatch) >= mismatch_share(finding->worst))
        finding->worst = mismatch;
    ShortText cause = short_text("output %d is off by %.2g, and may be by %.2g",
                                 mismatch.output + 1, mismatch.size, mismatch.tolerance);
    if (!repeats)
        record_failure(check, OUTCOME_VARIES, "the same call gave other bits the second time");
    else if (mismatch_share(mismatch) > 1)
        record_failure(check, OUTCOME_WRONG, cause.text);
}

/* A new call runs twice: on a GPU, first by itself and then from a CUDA graph. */
static bool examine(const Call *found, Device *device, CheckedPair *pair, Arena *scratch,
                    Error *err)
{
    BackendCheck *check = checker.check;
    const Call *call = &pair->call;
    check->kernel = call->kernel;
    snprintf(check->shapes.text, sizeof check->shapes.text, "%.40s to %.40s",
             shape_text(call->in[0].shape).text, shape_text(call->out[0].shape).text);
    bool is_new = !pair->program;
    const Call *again = is_new ? with_new_outputs(scratch, call) : found;
    check->is_in_call = true;
    if (!run_on_device(found, device, pair, err))
        return false;
    if (is_new && (!send_mirrors(device, pair, err) || !run_on_device(again, device, pair, err)))
        return false;
    check->is_in_call = false;
    Mismatch mismatch;
    if (!compare(&mismatch, found, pair, scratch, err))
        return false;
    if (mismatch_share(mismatch) > 1 && !compare_across_kinks(&mismatch, found, pair, scratch, err))
        return false;
    record(check, mismatch, outputs_equal(found, again));
    return true;
}

static bool run_pair(Device *device, CheckedPair *pair, Arena *scratch, Error *err)
{
    BackendCheck *check = checker.check;
    KernelId kernel = pair->call.kernel;
    const Finding *finding = &check->findings[kernel];
    check->progress++;
    check->was_needed[kernel] = true;
    if (!check->leaves_out[kernel] && finding->outcome <= OUTCOME_RIGHT) {
        const Call *found = with_new_outputs(scratch, &pair->call);
        if (!examine(found, device, pair, scratch, err))
            return false;
        if (finding->outcome == OUTCOME_RIGHT) {
            outputs_copy(&pair->on_cpu, found);
            return true;
        }
    }
    return run_on_mirrors(pair, err) && send_mirrors(device, pair, err);
}

static bool checked_run(Device *device, Program *program, Error *err)
{
    bool ran = true;
    for (int n = 0; ran && n < program->count; n++) {
        ScratchArena scratch = {0};
        ran = run_pair(device, &program->pairs[n], &scratch, err);
    }
    return ran;
}

const Backend *backend_check_backend(BackendCheck *check, const Backend *subject)
{
    checker = (struct Checker){*subject, subject, .check = check};
    Backend *backend = &checker.backend;
    /* Transports then get their memory from `allocate` too. */
    backend->uses_host_memory = backend->devices_are_threads = false;
    backend->open = checked_open;
    backend->close = checked_close;
    backend->allocate = checked_allocate;
    backend->zero = checked_zero;
    backend->upload = checked_upload;
    backend->compile = checked_compile;
    backend->run = checked_run;
    return backend;
}
