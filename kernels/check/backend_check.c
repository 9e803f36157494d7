#include "kernels/check/backend_check.h"

#include "base/arena.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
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
    Call twin;
    Program *program;
    Program *twin_program;
} CheckedPair;

struct Program {
    CheckedPair *pairs;
    int count;
};

static struct Checker {
    Backend backend;
    const Backend *subject;
    BackendCheck *backend_check;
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

static bool backend_check_open(Device **device, int ordinal, Error *err)
{
    if (!cpu_open_portable(&checker.reference, err) || !checker.subject->open(device, ordinal, err))
        return false;
    (*device)->backend = &checker.backend;
    return true;
}

static void backend_check_close(Device *device)
{
    device->backend = checker.subject;
    checker.subject->close(device);
    cpu_backend.close(checker.reference);
    arena_free(&checker.arena);
}

static bool backend_check_zero(Device *device, void *memory, size_t bytes, Error *err)
{
    memset(mirrored(memory), 0, bytes);
    return checker.subject->zero(device, memory, bytes, err);
}

static bool backend_check_allocate(void **memory, Device *device, size_t bytes, Error *err)
{
    void *host;
    if (!checker.subject->allocate(memory, device, bytes, err) ||
        !cpu_backend.allocate(&host, checker.reference, bytes, err))
        return false;
    Mirror mirror = {*memory, host, bytes};
    ARENA_APPEND(&checker.arena, checker.mirrors, checker.mirror_count, mirror);
    return backend_check_zero(device, *memory, bytes, err);
}

/* It is read back, so that a bad copy is not taken for a wrong kernel. */
static bool backend_check_upload(Device *device, void *to, const void *from, size_t bytes,
                                 Error *err)
{
    return !bytes || (checker.subject->upload(device, to, from, bytes, err) &&
                      checker.subject->download(device, mirrored(to), to, bytes, err) &&
                      (memcmp(mirrored(to), from, bytes) == 0 ||
                       fail(err, "%zu bytes came back changed from the device", bytes)));
}

static bool backend_check_compile(Program **program, Device *device, const Call *calls, int count,
                                  Error *err)
{
    (void)device, (void)err;
    CheckedPair *pairs = ARENA_NEW(&checker.arena, CheckedPair, count);
    for (int n = 0; n < count; n++) {
        Call twin = calls[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            twin.in[i].data = mirrored(twin.in[i].data);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            twin.out[i].data = mirrored(twin.out[i].data);
        pairs[n] = (CheckedPair){.call = calls[n], .twin = twin};
    }
    *program = arena_copy(&checker.arena, &(Program){pairs, count}, sizeof(Program));
    return true;
}

static size_t output_bytes(const Call *call, int output)
{
    return call->out[output].data ? shape_bytes(call->out[output].shape) : 0;
}

static Outputs outputs_of(const Call *call)
{
    Outputs outputs;
    for (int i = 0; i < MAX_OUTPUTS; i++)
        outputs.data[i] = call->out[i].data;
    return outputs;
}

static Outputs outputs_new(Arena *arena, const Call *call)
{
    Outputs outputs;
    for (int i = 0; i < MAX_OUTPUTS; i++)
        outputs.data[i] = arena_allocate(arena, output_bytes(call, i));
    return outputs;
}

static void outputs_copy(Outputs to, Outputs from, const Call *call)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(call, i))
            memcpy(to.data[i], from.data[i], output_bytes(call, i));
}

static bool outputs_equal(Outputs a, Outputs b, const Call *call)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(call, i) && memcmp(a.data[i], b.data[i], output_bytes(call, i)) != 0)
            return false;
    return true;
}

/* Gives the device's outputs what their mirrors hold. */
static bool send_mirrors(Device *device, const CheckedPair *pair, Error *err)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(&pair->call, i) &&
            !checker.subject->upload(device, pair->call.out[i].data, pair->twin.out[i].data,
                                     output_bytes(&pair->call, i), err))
            return false;
    return true;
}

static bool run_on_device(Outputs found, Device *device, CheckedPair *pair, Error *err)
{
    const Backend *subject = checker.subject;
    if ((!pair->program && !subject->compile(&pair->program, device, &pair->call, 1, err)) ||
        !subject->run(device, pair->program, err))
        return false;
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(&pair->call, i) &&
            !subject->download(device, found.data[i], pair->call.out[i].data,
                               output_bytes(&pair->call, i), err))
            return false;
    return true;
}

static bool run_on_mirrors(CheckedPair *pair, Error *err)
{
    return (pair->twin_program ||
            cpu_backend.compile(&pair->twin_program, checker.reference, &pair->twin, 1, err)) &&
           cpu_backend.run(checker.reference, pair->twin_program, err);
}

/* Leaves the mirrors as they were. */
static bool compare(Mismatch *mismatch, Outputs found, CheckedPair *pair, Arena *scratch,
                    Error *err)
{
    const Call *twin = &pair->twin;
    Outputs before = outputs_new(scratch, twin), expected = outputs_new(scratch, twin);
    outputs_copy(before, outputs_of(twin), twin);
    if (!run_on_mirrors(pair, err))
        return false;
    outputs_copy(expected, outputs_of(twin), twin);
    outputs_copy(outputs_of(twin), before, twin);
    *mismatch = mismatch_of(twin, &found, &expected);
    return true;
}

/* These two kernels take a ReLU's derivative from an argument that they compute, and one within
 * rounding of the kink may fall either way. So the answer for a slightly different bias is right
 * too. */
static bool compare_across_kinks(Mismatch *least, Outputs found, CheckedPair *pair, Arena *scratch,
                                 Error *err)
{
    enum { BIAS_INPUT = 4 };
    static const float nudges[] = {0x1p-20F, -0x1p-20F};
    KernelId kernel = pair->call.kernel;
    if (kernel != KERNEL_BATCH_NORM_GRADIENT && kernel != KERNEL_GROUP_NORM_GRADIENT)
        return true;
    Shape shape = pair->twin.in[BIAS_INPUT].shape;
    float *bias = pair->twin.in[BIAS_INPUT].data;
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

static void record_failure(BackendCheck *backend_check, CheckOutcome outcome, const char *cause)
{
    Finding *finding = &backend_check->findings[backend_check->kernel];
    finding->outcome = outcome;
    snprintf(finding->detail, sizeof finding->detail, "in %s, %s: %.600s", backend_check->occasion,
             backend_check->shapes.text, cause);
}

bool backend_check_blame(BackendCheck *backend_check, CheckOutcome outcome, const char *cause)
{
    if (!backend_check->is_in_call)
        return false;
    backend_check->is_in_call = false;
    record_failure(backend_check, outcome, cause);
    return true;
}

static void record(BackendCheck *backend_check, Mismatch mismatch, bool repeats)
{
    Finding *finding = &backend_check->findings[backend_check->kernel];
    finding->outcome = OUTCOME_RIGHT;
    finding->calls++;
    if (mismatch_share(mismatch) >= mismatch_share(finding->worst))
        finding->worst = mismatch;
    ShortText cause;
    snprintf(cause.text, sizeof cause.text, "output %d is off by %.2g, and may be by %.2g",
             mismatch.output + 1, mismatch.size, mismatch.tolerance);
    if (!repeats)
        record_failure(backend_check, OUTCOME_VARIES,
                       "the same call gave other bits the second time");
    else if (mismatch_share(mismatch) > 1)
        record_failure(backend_check, OUTCOME_WRONG, cause.text);
}

/* A new call runs twice: on a GPU, first by itself and then from a CUDA graph. */
static bool examine(Outputs found, Device *device, CheckedPair *pair, Arena *scratch, Error *err)
{
    BackendCheck *backend_check = checker.backend_check;
    const Call *call = &pair->call;
    backend_check->kernel = call->kernel;
    snprintf(backend_check->shapes.text, sizeof backend_check->shapes.text, "%.40s to %.40s",
             shape_text(call->in[0].shape).text, shape_text(call->out[0].shape).text);
    bool is_new = !pair->program;
    Outputs again = is_new ? outputs_new(scratch, call) : found;
    backend_check->is_in_call = true;
    if (!run_on_device(found, device, pair, err) ||
        (is_new && (!send_mirrors(device, pair, err) || !run_on_device(again, device, pair, err))))
        return false;
    backend_check->is_in_call = false;
    Mismatch mismatch;
    if (!compare(&mismatch, found, pair, scratch, err) ||
        (mismatch_share(mismatch) > 1 &&
         !compare_across_kinks(&mismatch, found, pair, scratch, err)))
        return false;
    record(backend_check, mismatch, outputs_equal(found, again, call));
    return true;
}

static bool run_pair(Device *device, CheckedPair *pair, Arena *scratch, Error *err)
{
    BackendCheck *backend_check = checker.backend_check;
    KernelId kernel = pair->call.kernel;
    const Finding *finding = &backend_check->findings[kernel];
    backend_check->progress++;
    backend_check->was_needed[kernel] = true;
    if (!backend_check->leaves_out[kernel] && finding->outcome <= OUTCOME_RIGHT) {
        Outputs found = outputs_new(scratch, &pair->call);
        if (!examine(found, device, pair, scratch, err))
            return false;
        if (finding->outcome == OUTCOME_RIGHT) {
            outputs_copy(outputs_of(&pair->twin), found, &pair->call);
            return true;
        }
    }
    return run_on_mirrors(pair, err) && send_mirrors(device, pair, err);
}

static bool backend_check_run(Device *device, Program *program, Error *err)
{
    bool ran = true;
    for (int n = 0; ran && n < program->count; n++) {
        Arena scratch = {0};
        ran = run_pair(device, &program->pairs[n], &scratch, err);
        arena_free(&scratch);
    }
    return ran;
}

const Backend *backend_check_backend(BackendCheck *backend_check, const Backend *subject)
{
    checker = (struct Checker){*subject, subject, .backend_check = backend_check};
    Backend *backend = &checker.backend;
    /* Transports then get their memory from `allocate` too. */
    backend->uses_host_memory = backend->devices_are_threads = false;
    backend->open = backend_check_open;
    backend->close = backend_check_close;
    backend->allocate = backend_check_allocate;
    backend->zero = backend_check_zero;
    backend->upload = backend_check_upload;
    backend->compile = backend_check_compile;
    backend->run = backend_check_run;
    return backend;
}
