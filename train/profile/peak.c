#include "train/profile/peak.h"

#include "base/os/system.h"

#include <math.h>

enum {
    FIRST_SIDE = 96,
    LAST_SIDE = 6144,
    FIRST_VECTOR_BYTES = 1 << 16,
    GPU_VECTOR_BYTES = 256 << 20,
    HOST_VECTOR_BYTES = 128 << 20, /* of all its devices together, unless each then has under: */
    CORE_VECTOR_BYTES = 16 << 20,
    PATTERN_BYTES = 1 << 18,
};

/* A call is repeated for this long. Sizes stop growing once one call takes as long, which keeps a
 * slow device quick. */
static const double TRIAL_SECONDS = 0.01;

typedef struct PeakBench {
    const Backend *backend;
    Device *device;
    ProcessGroup *group;
    DeviceEvent *events[2];
} PeakBench;

static bool time_once(double *seconds, PeakBench *bench, Program *program, Error *err)
{
    const Backend *backend = bench->backend;
    Device *device = bench->device;
    if (!backend->event(device, bench->events[0], NULL, err) || !backend->run(device, program, err))
        return false;
    if (!backend->event(device, bench->events[1], NULL, err))
        return false;
    return backend->interval(seconds, device, bench->events[0], bench->events[1], err);
}

static bool time_best(double *best, PeakBench *bench, Call call, double duration, Error *err)
{
    Program *program;
    if (!bench->backend->compile(&program, bench->device, &call, 1, err))
        return false;
    *best = INFINITY;
    double end = system_seconds() + duration;
    for (int runs = 0; runs < 2 || system_seconds() < end; runs++) {
        double seconds;
        if (!time_once(&seconds, bench, program, err))
            return false;
        *best = fmin(*best, seconds);
    }
    return true;
}

/* Not zeros, on which a chip draws less power and so runs faster. */
static bool new_matrix(Tensor *matrix, PeakBench *bench, DataType type, int64_t side, Error *err)
{
    matrix->shape = SHAPE(type, side, side);
    int64_t bytes = shape_bytes(matrix->shape);
    ScratchArena arena = {0};
    /* Each half of a float is within 2 of zero as a bf16 or f16, so one pattern serves all. */
    uint16_t *pattern = arena_allocate(&arena, PATTERN_BYTES);
    for (uint32_t i = 0; i < PATTERN_BYTES / sizeof *pattern; i++)
        pattern[i] = (uint16_t)(0x3e00 | (i * 2654435761U >> 16 & 0x81ff));
    bool made = bench->backend->allocate(&matrix->data, bench->device, bytes, err);
    for (int64_t at = 0; made && at < bytes; at += PATTERN_BYTES)
        made = bench->backend->upload(bench->device, (char *)matrix->data + at, pattern,
                                      smaller(PATTERN_BYTES, bytes - at), err);
    return made;
}

static bool measure_flops(double *flops, PeakBench *bench, Precision precision, Error *err)
{
    static const MatmulParameters forms[] = {{0}, {.transpose_b = true}, {.transpose_a = true}};
    DataType type = precision_type(precision);
    double seconds = 0;
    *flops = 0;
    for (int64_t side = FIRST_SIDE; side <= LAST_SIDE && seconds < TRIAL_SECONDS / 4; side *= 2) {
        Call call = {.kernel = KERNEL_MATMUL, .tf32 = precision == PRECISION_TF32};
        if (!new_matrix(&call.in[0], bench, type, side, err) ||
            !new_matrix(&call.in[1], bench, type, side, err) ||
            !new_matrix(&call.out[0], bench, type, side, err))
            return false;
        for (int form = 0; form < COUNT_OF(forms); form++) {
            call.parameters = &forms[form];
            if (!time_best(&seconds, bench, call, TRIAL_SECONDS, err))
                return false;
            *flops = fmax(*flops, 2 * (double)(side * side * side) / seconds);
        }
    }
    return true;
}

/* a += b, which moves three vectors whether or not a cache reads what it is about to overwrite. */
static bool time_sum(double *seconds, PeakBench *bench, void *const vectors[2], int64_t bytes,
                     double duration, Error *err)
{
    static const ActivationParameters plain = {ACTIVATION_NONE};
    Shape shape = SHAPE(TYPE_F32, bytes / (int64_t)sizeof(float));
    Tensor a = {vectors[0], shape}, b = {vectors[1], shape};
    return time_best(seconds, bench, (Call){.kernel = KERNEL_ADD, &plain, {a, b}, {a}}, duration,
                     err);
}

static bool choose_vector_bytes(int64_t *bytes, const PeakBench *bench, Error *err)
{
    int devices = bench->group->local_size;
    if (bench->backend->uses_host_memory) {
        *bytes = smaller(larger(HOST_VECTOR_BYTES / devices, CORE_VECTOR_BYTES),
                         system_memory_bytes() / 8 / devices);
        return true;
    }
    DeviceMemory memory;
    if (!bench->backend->memory(&memory, bench->device, err))
        return false;
    *bytes = smaller(GPU_VECTOR_BYTES, memory.free / 4);
    return true;
}

static bool measure_bandwidth(double *rate, PeakBench *bench, Error *err)
{
    const Backend *backend = bench->backend;
    int64_t most;
    void *vectors[2];
    if (!choose_vector_bytes(&most, bench, err) ||
        !backend->allocate(&vectors[0], bench->device, most, err) ||
        !backend->allocate(&vectors[1], bench->device, most, err))
        return false;
    int64_t bytes = 0;
    double seconds = 0;
    while (bytes < most && seconds < 2 * TRIAL_SECONDS) {
        bytes = smaller(larger(4 * bytes, FIRST_VECTOR_BYTES), most);
        if (!backend->zero(bench->device, vectors[0], bytes, err) ||
            !backend->zero(bench->device, vectors[1], bytes, err) ||
            !time_sum(&seconds, bench, vectors, bytes, 0, err))
            return false;
    }
    if (!group_barrier(bench->group, err) ||
        !time_sum(&seconds, bench, vectors, bytes, 5 * TRIAL_SECONDS, err))
        return false;
    *rate = 3 * (double)bytes / seconds;
    return true;
}

static bool measure(Peak *peak, PeakBench *bench, Precision precision, Error *err)
{
    for (int i = 0; i < COUNT_OF(bench->events); i++)
        if (!bench->backend->new_event(&bench->events[i], bench->device, err))
            return false;
    if (!group_barrier(bench->group, err) || !measure_flops(&peak->flops, bench, precision, err))
        return false;
    return measure_bandwidth(&peak->bytes, bench, err);
}

bool peak_measure(Peak *peak, const Job *job, ProcessGroup *group, Error *err)
{
    const Backend *backend = job->placement.backend;
    PeakBench bench = {backend, .group = group};
    if (!placement_open_device(&bench.device, &job->placement, group, err))
        return false;
    bool measured = measure(peak, &bench, job->recipe.train.precision, err);
    backend->close(bench.device);
    return measured ? group_barrier(group, err) : fail_within(err, "measuring the peak to profile");
}
