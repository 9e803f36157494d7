#include "kernels/audit.h"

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
typedef struct Pair {
    Call call;
    Call twin;
    Program *program;
    Program *twin_program;
} Pair;

struct Program {
    Pair *pairs;
    int count;
};

static struct Auditor {
    Backend backend;
    const Backend *subject;
    Audit *audit;
    Device *reference;
    Arena arena;
    Mirror *mirrors;
    int mirror_count;
} auditor;

static void *mirrored(const void *address)
{
    for (int i = 0; address && i < auditor.mirror_count; i++) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)auditor.mirrors[i].device;
        if (offset < auditor.mirrors[i].bytes)
            return auditor.mirrors[i].host + offset;
    }
    assert(!address);
    return NULL;
}

static bool audit_open(Device **device, int ordinal, Error *err)
{
    if (!cpu_open_portable(&auditor.reference, err) || !auditor.subject->open(device, ordinal, err))
        return false;
    (*device)->backend = &auditor.backend;
    return true;
}

static void audit_close(Device *device)
{
    device->backend = auditor.subject;
    auditor.subject->close(device);
    cpu_backend.close(auditor.reference);
    arena_free(&auditor.arena);
}

static bool audit_zero(Device *device, void *memory, size_t bytes, Error *err)
{
    memset(mirrored(memory), 0, bytes);
    return auditor.subject->zero(device, memory, bytes, err);
}

static bool audit_allocate(void **memory, Device *device, size_t bytes, Error *err)
{
    void *host;
    if (!auditor.subject->allocate(memory, device, bytes, err) ||
        !cpu_backend.allocate(&host, auditor.reference, bytes, err))
        return false;
    Mirror mirror = {*memory, host, bytes};
    ARENA_APPEND(&auditor.arena, auditor.mirrors, auditor.mirror_count, mirror);
    return audit_zero(device, *memory, bytes, err);
}

/* It is read back, so that a bad copy is not taken for a wrong kernel. */
static bool audit_upload(Device *device, void *to, const void *from, size_t bytes, Error *err)
{
    return !bytes || (auditor.subject->upload(device, to, from, bytes, err) &&
                      auditor.subject->download(device, mirrored(to), to, bytes, err) &&
                      (memcmp(mirrored(to), from, bytes) == 0 ||
                       fail(err, "%zu bytes came back changed from the device", bytes)));
}

static bool audit_compile(Program **program, Device *device, const Call *calls, int count,
                          Error *err)
{
    (void)device, (void)err;
    Pair *pairs = ARENA_NEW(&auditor.arena, Pair, count);
    for (int n = 0; n < count; n++) {
        Call twin = calls[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            twin.in[i].data = mirrored(twin.in[i].data);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            twin.out[i].data = mirrored(twin.out[i].data);
        pairs[n] = (Pair){.call = calls[n], .twin = twin};
    }
    *program = arena_copy(&auditor.arena, &(Program){pairs, count}, sizeof(Program));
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
static bool send_mirrors(Device *device, const Pair *pair, Error *err)
{
    for (int i = 0; i < MAX_OUTPUTS; i++)
        if (output_bytes(&pair->call, i) &&
            !auditor.subject->upload(device, pair->call.out[i].data, pair->twin.out[i].data,
                                     output_bytes(&pair->call, i), err))
            return false;
    return true;
}

static bool run_on_device(Outputs found, Device *device, Pair *pair, Error *err)
{
    const Backend *subject = auditor.subject;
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

static bool run_on_mirrors(Pair *pair, Error *err)
{
    return (pair->twin_program ||
            cpu_backend.compile(&pair->twin_program, auditor.reference, &pair->twin, 1, err)) &&
           cpu_backend.run(auditor.reference, pair->twin_program, err);
}

/* Leaves the mirrors as they were. */
static bool compare(Discrepancy *discrepancy, Outputs found, Pair *pair, Arena *scratch, Error *err)
{
    const Call *twin = &pair->twin;
    Outputs before = outputs_new(scratch, twin), expected = outputs_new(scratch, twin);
    outputs_copy(before, outputs_of(twin), twin);
    if (!run_on_mirrors(pair, err))
        return false;
    outputs_copy(expected, outputs_of(twin), twin);
    outputs_copy(outputs_of(twin), before, twin);
    *discrepancy = discrepancy_of(twin, &found, &expected);
    return true;
}

/* These two kernels take a ReLU's slope from an argument that they compute, and one within rounding
 * of the kink may fall either way. So the answer for a slightly different bias is right too. */
static bool compare_across_kinks(Discrepancy *least, Outputs found, Pair *pair, Arena *scratch,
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
        Discrepancy other;
        if (!compare(&other, found, pair, scratch, err))
            return false;
        if (discrepancy_share(other) < discrepancy_share(*least))
            *least = other;
    }
    memcpy(bias, stated, shape_bytes(shape));
    return true;
}

static void record_failure(Audit *audit, Outcome outcome, const char *cause)
{
    Finding *finding = &audit->findings[audit->kernel];
    finding->outcome = outcome;
    snprintf(finding->detail, sizeof finding->detail, "in %s, %s: %.600s", audit->occasion,
             audit->shapes.text, cause);
}

bool audit_blame(Audit *audit, Outcome outcome, const char *cause)
{
    if (!audit->is_in_call)
        return false;
    audit->is_in_call = false;
    record_failure(audit, outcome, cause);
    return true;
}

static void record(Audit *audit, Discrepancy discrepancy, bool repeats)
{
    Finding *finding = &audit->findings[audit->kernel];
    finding->outcome = OUTCOME_RIGHT;
    finding->calls++;
    if (discrepancy_share(discrepancy) >= discrepancy_share(finding->worst))
        finding->worst = discrepancy;
    ShortText cause;
    snprintf(cause.text, sizeof cause.text, "output %d is off by %.2g, and may be by %.2g",
             discrepancy.output + 1, discrepancy.size, discrepancy.tolerance);
    if (!repeats)
        record_failure(audit, OUTCOME_VARIES, "the same call gave other bits the second time");
    else if (discrepancy_share(discrepancy) > 1)
        record_failure(audit, OUTCOME_WRONG, cause.text);
}

/* A new call runs twice: on a GPU, first by itself and then from a CUDA graph. */
static bool examine(Outputs found, Device *device, Pair *pair, Arena *scratch, Error *err)
{
    Audit *audit = auditor.audit;
    const Call *call = &pair->call;
    audit->kernel = call->kernel;
    snprintf(audit->shapes.text, sizeof audit->shapes.text, "%.40s to %.40s",
             shape_text(call->in[0].shape).text, shape_text(call->out[0].shape).text);
    bool is_new = !pair->program;
    Outputs again = is_new ? outputs_new(scratch, call) : found;
    audit->is_in_call = true;
    if (!run_on_device(found, device, pair, err) ||
        (is_new && (!send_mirrors(device, pair, err) || !run_on_device(again, device, pair, err))))
        return false;
    audit->is_in_call = false;
    Discrepancy discrepancy;
    if (!compare(&discrepancy, found, pair, scratch, err) ||
        (discrepancy_share(discrepancy) > 1 &&
         !compare_across_kinks(&discrepancy, found, pair, scratch, err)))
        return false;
    record(audit, discrepancy, outputs_equal(found, again, call));
    return true;
}

static bool run_pair(Device *device, Pair *pair, Arena *scratch, Error *err)
{
    Audit *audit = auditor.audit;
    KernelId kernel = pair->call.kernel;
    const Finding *finding = &audit->findings[kernel];
    audit->progress++;
    audit->was_needed[kernel] = true;
    if (!audit->leaves_out[kernel] && finding->outcome <= OUTCOME_RIGHT) {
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

static bool audit_run(Device *device, Program *program, Error *err)
{
    bool ran = true;
    for (int n = 0; ran && n < program->count; n++) {
        Arena scratch = {0};
        ran = run_pair(device, &program->pairs[n], &scratch, err);
        arena_free(&scratch);
    }
    return ran;
}

const Backend *audit_backend(Audit *audit, const Backend *subject)
{
    auditor = (struct Auditor){*subject, subject, .audit = audit};
    Backend *backend = &auditor.backend;
    /* Transports then get their memory from `allocate` too. */
    backend->is_host = false;
    backend->open = audit_open;
    backend->close = audit_close;
    backend->allocate = audit_allocate;
    backend->zero = audit_zero;
    backend->upload = audit_upload;
    backend->compile = audit_compile;
    backend->run = audit_run;
    return backend;
}
