/* What the CUDA back end asks of the simulated driver and cuDNN as it compiles and runs programs,
 * seen from inside its tables of functions. */
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/sequence.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define MUST(call)                       \
    do {                                 \
        Error err;                       \
        if (!(call))                     \
            fail_msg("%s", err.message); \
    } while (0)

enum { PROGRAMS = 3, ROWS = 3000, COLUMNS = 64 };

static const Backend *const backend = &cuda_backend;
static struct Driver real_driver;
static struct Dnn real_dnn;
static int allocations, captures, stream_queries, captures_to_spoil, warnings;
static cudnnStatus_t plan_status;
static Descriptor latest_plan;

static CUresult count_allocation(CUdeviceptr *address, size_t bytes)
{
    allocations++;
    return real_driver.cuMemAlloc(address, bytes);
}

static CUresult count_query(CUstream stream)
{
    stream_queries++;
    return real_driver.cuStreamQuery(stream);
}

static CUresult count_capture(CUstream stream, CUgraph *graph)
{
    CUresult status = real_driver.cuStreamEndCapture(stream, graph);
    if (captures++ >= captures_to_spoil)
        return status;
    real_driver.cuGraphDestroy(*graph);
    *graph = NULL;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

static cudnnStatus_t note_plan(cudnnBackendDescriptorType_t type, Descriptor *descriptor)
{
    cudnnStatus_t status = real_dnn.cudnnBackendCreateDescriptor(type, descriptor);
    latest_plan = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? *descriptor : NULL;
    return status;
}

static cudnnStatus_t spoil_plan(Descriptor descriptor)
{
    return descriptor == latest_plan && plan_status ? plan_status
                                                    : real_dnn.cudnnBackendFinalize(descriptor);
}

static int open_gpu(void **state)
{
    MUST(backend->open((Device **)state, 0, &err));
    real_driver = driver;
    real_dnn = dnn;
    driver.cuMemAlloc = count_allocation;
    driver.cuStreamQuery = count_query;
    driver.cuStreamEndCapture = count_capture;
    dnn.cudnnBackendCreateDescriptor = note_plan;
    dnn.cudnnBackendFinalize = spoil_plan;
    captures = captures_to_spoil = 0;
    plan_status = CUDNN_STATUS_SUCCESS;
    return 0;
}

static int close_gpu(void **state)
{
    driver = real_driver;
    dnn = real_dnn;
    backend->close(*state);
    return 0;
}

static Tensor tensor_new(Device *device, Shape shape)
{
    Tensor tensor = {.shape = shape};
    MUST(backend->allocate(&tensor.data, device, shape_bytes(shape), &err));
    return tensor;
}

/* Each sums more rows of ones than the last, and so needs more scratch. Returns where they do. */
static Tensor compile_sums(Program *programs[PROGRAMS], Device *device, bool lazily)
{
    static const ActivationParameters none = {ACTIVATION_NONE};
    static float values[ROWS * COLUMNS];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = 1;
    Tensor ones = tensor_new(device, SHAPE(TYPE_F32, ROWS, COLUMNS));
    Tensor sums = tensor_new(device, SHAPE(TYPE_F32, COLUMNS));
    MUST(backend->upload(device, ones.data, values, sizeof values, &err));
    allocations = 0;
    for (int i = 0; i < PROGRAMS; i++) {
        size_t needed = ((Gpu *)device)->stream->workspace_needed;
        ones.shape.dims[0] = ROWS >> (PROGRAMS - i);
        Call call = {KERNEL_BIAS_GRADIENT, &none, .in = {ones}, .out = {sums}};
        MUST(backend->compile(&programs[i], device, &call, 1, &err));
        assert_true(((Gpu *)device)->stream->workspace_needed > needed);
    }
    MUST(backend->finish_compiling(device, lazily, &err));
    return sums;
}

static void expect_sums(Device *device, Tensor sums, int program)
{
    float found[COLUMNS];
    MUST(backend->download(device, found, sums.data, sizeof found, &err));
    assert_int_equal((int)found[COLUMNS - 1], ROWS >> (PROGRAMS - program));
}

static void first_runs_neither_allocate_nor_capture_nor_wait(void **state)
{
    Program *programs[PROGRAMS];
    Tensor sums = compile_sums(programs, *state, false);
    assert_int_equal(allocations, 1);
    assert_int_equal(captures, PROGRAMS);
    for (int i = 0; i < PROGRAMS; i++) {
        allocations = captures = stream_queries = 0;
        MUST(backend->run(*state, programs[i], &err));
        assert_int_equal(allocations + captures + stream_queries, 0);
        expect_sums(*state, sums, i);
    }
}

static void a_lazy_program_is_captured_once_and_waits_for_nothing(void **state)
{
    Program *programs[PROGRAMS];
    Tensor sums = compile_sums(programs, *state, true);
    assert_int_equal(captures, 0);
    for (int i = 0; i < 2; i++) {
        allocations = stream_queries = 0;
        MUST(backend->run(*state, programs[1], &err));
        assert_int_equal(allocations + stream_queries, 0);
        assert_int_equal(captures, 1);
        expect_sums(*state, sums, 1);
    }
}

static void a_spoiled_early_capture_is_made_after_the_first_run(void **state)
{
    captures_to_spoil = PROGRAMS;
    Program *programs[PROGRAMS];
    Tensor sums = compile_sums(programs, *state, false);
    for (int i = 0; i < 2 * PROGRAMS; i++) {
        MUST(backend->run(*state, programs[i % PROGRAMS], &err));
        expect_sums(*state, sums, i % PROGRAMS);
    }
    assert_int_equal(captures, 2 * PROGRAMS);
}

static void count_warning(const char *message)
{
    assert_non_null(strstr(message, "launched one by one"));
    warnings++;
}

static void a_program_that_cannot_be_captured_runs_call_by_call(void **state)
{
    captures_to_spoil = INT32_MAX;
    warnings = 0;
    ((Device *)*state)->warn = count_warning;
    Program *programs[PROGRAMS];
    Tensor sums = compile_sums(programs, *state, false);
    for (int i = 0; i < 3 * PROGRAMS; i++) {
        stream_queries = 0;
        MUST(backend->run(*state, programs[i % PROGRAMS], &err));
        assert_true(i < PROGRAMS || stream_queries == 0);
        expect_sums(*state, sums, i % PROGRAMS);
    }
    assert_int_equal(captures, 2 * PROGRAMS);
    assert_int_equal(warnings, 1);
}

static void poison_fills_the_memory_and_the_workspace(void **state)
{
    Program *programs[PROGRAMS];
    Tensor sums = compile_sums(programs, *state, false);
    MUST(backend->run(*state, programs[0], &err));
    const void *places[] = {sums.data, ((Gpu *)*state)->stream->workspace};
    for (int poisoned = 0; poisoned < 2; poisoned++) {
        for (int i = 0; i < COUNT_OF(places); i++) {
            float first;
            MUST(backend->download(*state, &first, places[i], sizeof first, &err));
            assert_int_equal(isnan(first) != 0, poisoned);
        }
        MUST(backend->poison(*state, sums.data, shape_bytes(sums.shape), &err));
    }
}

/* The shorter sum has a few variants of the faulty algorithm, and the longer fills the list. */
static void a_split_sum_keeps_its_last_terms(void **state)
{
    enum { SIDE = 16, LONGEST = 11528 };
    static const MatmulParameters plain;
    static float values[SIDE * LONGEST];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = 1;
    void *ones = tensor_new(*state, SHAPE(TYPE_F32, SIDE, LONGEST)).data;
    Tensor y = tensor_new(*state, SHAPE(TYPE_F32, SIDE, SIDE));
    MUST(backend->upload(*state, ones, values, sizeof values, &err));
    const int lengths[] = {392, LONGEST};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        Tensor a = {ones, SHAPE(TYPE_F32, SIDE, lengths[i])};
        Tensor b = {ones, SHAPE(TYPE_F32, lengths[i], SIDE)};
        Program *program;
        float sum;
        MUST(backend->compile(&program, *state, &(Call){KERNEL_MATMUL, &plain, {a, b}, .out = {y}},
                              1, &err));
        MUST(backend->run(*state, program, &err));
        MUST(backend->download(*state, &sum, y.data, sizeof sum, &err));
        assert_int_equal((int)sum, lengths[i]);
    }
}

static void a_ring_that_grows_loses_no_upload(void **state)
{
    enum { BYTES = (17 << 20) + 5, EARLY = 4096 };
    uint8_t *sent = malloc(BYTES);
    uint8_t *found = malloc(BYTES);
    for (size_t i = 0; i < BYTES; i++)
        sent[i] = (uint8_t)(i * 0x9e3779b97f4a7c15 >> 56);
    uint8_t *memory = tensor_new(*state, SHAPE(TYPE_U8, BYTES)).data;
    MUST(backend->upload(*state, memory, sent, EARLY, &err));
    allocations = 0;
    MUST(backend->expect_uploads(*state, EARLY, &err));
    assert_int_equal(allocations, 0);
    MUST(backend->expect_uploads(*state, BYTES, &err));
    MUST(backend->upload(*state, memory + EARLY, sent + EARLY, BYTES - EARLY, &err));
    MUST(backend->download(*state, found, memory, BYTES, &err));
    assert_int_equal(allocations, 1);
    assert_true(memcmp(found, sent, BYTES) == 0);
    free(sent);
    free(found);
}

static bool compile_attention(Device *device, Error *err)
{
    static const AttentionParameters parameters = {.heads = 1, .longest = 16};
    Call call = {KERNEL_ATTENTION, &parameters,
                 .in = {tensor_new(device, SHAPE(TYPE_BF16, 16, 24))},
                 .out = {tensor_new(device, SHAPE(TYPE_BF16, 16, 8)),
                         tensor_new(device, SHAPE(TYPE_F32, 16, 1))}};
    call.in[ATTENTION_SPANS] = tensor_new(device, SHAPE(TYPE_I32, 1, 2));
    Program *program;
    return backend->compile(&program, device, &call, 1, err);
}

static void attention_without_a_plan_is_an_error(void **state)
{
    Error refusal;
    plan_status = CUDNN_STATUS_NOT_SUPPORTED;
    assert_false(compile_attention(*state, &refusal));
    assert_non_null(strstr(refusal.message, "LOCKSTEP_CUDA_ATTENTION=plain"));
    plan_status = CUDNN_STATUS_SUCCESS;
    MUST(compile_attention(*state, &err));
}

static void a_failure_to_compile_does_not_choose_the_next_engine(void **state)
{
    Error failure;
    plan_status = CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
    assert_false(compile_attention(*state, &failure));
    assert_null(strstr(failure.message, "has no deterministic"));
    assert_non_null(strstr(failure.message, "libnvrtc-builtins"));
}

static void plain_attention_is_listed_and_needs_no_plan(void **state)
{
    plan_status = CUDNN_STATUS_NOT_SUPPORTED;
    Device *device;
    Error refusal;
    setenv(ATTENTION_VARIABLE, "fast", true);
    assert_false(backend->open(&device, 0, &refusal));
    assert_int_equal(refusal.kind, ERROR_INPUT);
    setenv(ATTENTION_VARIABLE, "plain", true);
    MUST(backend->open(&device, 0, &err));
    unsetenv(ATTENTION_VARIABLE);
    MUST(compile_attention(device, &err));
    assert_string_not_equal(device->libraries, ((Device *)*state)->libraries);
    backend->close(device);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_gpu, close_gpu)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(first_runs_neither_allocate_nor_capture_nor_wait),
        TEST(a_lazy_program_is_captured_once_and_waits_for_nothing),
        TEST(a_spoiled_early_capture_is_made_after_the_first_run),
        TEST(a_program_that_cannot_be_captured_runs_call_by_call),
        TEST(poison_fills_the_memory_and_the_workspace),
        TEST(a_split_sum_keeps_its_last_terms),
        TEST(a_ring_that_grows_loses_no_upload),
        TEST(attention_without_a_plan_is_an_error),
        TEST(a_failure_to_compile_does_not_choose_the_next_engine),
        TEST(plain_attention_is_listed_and_needs_no_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
