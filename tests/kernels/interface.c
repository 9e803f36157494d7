/* The rest of kernels/backend.h: memory, transfers, mail, and the order in which work takes effect.
 */
#include "tests/kernels/runner.h"

static const ActivationParameters no_activation = {ACTIVATION_NONE};

static uint8_t *pattern(Bench *bench, size_t bytes)
{
    uint8_t *data = arena_allocate(&bench->arena, bytes);
    for (size_t i = 0; i < bytes; i++)
        data[i] = (uint8_t)((i + bytes) * 0x9e3779b97f4a7c15 >> 56);
    return data;
}

/* Spoils the source as soon as the back end may no longer read it. */
static void upload(Bench *bench, void *to, const void *from, size_t bytes)
{
    void *source = arena_copy(&bench->arena, from, bytes);
    MUST(bench->backend->upload(bench->device, to, source, bytes, &err));
    memset(source, 0xff, bytes);
}

static void expect_bytes(Bench *bench, const void *memory, const void *expected, size_t bytes)
{
    void *found = arena_allocate(&bench->arena, bytes);
    MUST(bench->backend->download(bench->device, found, memory, bytes, &err));
    assert_true(memcmp(found, expected, bytes) == 0);
}

static float *floats(Bench *bench, int64_t count, int value)
{
    float *values = ARENA_NEW(&bench->arena, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)value;
    return values;
}

static Tensor zero_vector(Bench *bench, int64_t count)
{
    Tensor vector = {bench_allocate(bench, sizeof(float) * count), SHAPE(TYPE_F32, 1, count)};
    MUST(bench->backend->zero(bench->device, vector.data, sizeof(float) * count, &err));
    return vector;
}

static Call add_call(Tensor y, Tensor a, Tensor b)
{
    return (Call){KERNEL_ADD, &no_activation, .in = {a, b}, .out = {y}};
}

/* Spoils the calls too, which the back end must have copied. */
static Program *compile(Bench *bench, const Call *calls, int count)
{
    Call *copy = arena_copy(&bench->arena, calls, sizeof(Call) * count);
    Program *program;
    MUST(bench->backend->compile(&program, bench->device, copy, count, &err));
    memset(copy, 0xff, sizeof(Call) * count);
    return program;
}

static void device_describes_itself(void **state)
{
    Bench *bench = *state;
    assert_ptr_equal(bench->device->backend, bench->backend);
    assert_in_range(bench->backend->steps_in_flight, 0, READBACK_SLOTS - 1);
    assert_in_range(strlen(bench->device->model), 1, sizeof bench->device->model - 1);
    assert_in_range(strlen(bench->device->libraries), 1, sizeof bench->device->libraries - 1);
    print_message("%s; %s\n", bench->device->model, bench->device->libraries);
}

static void uploads_of_any_size_free_their_source(void **state)
{
    static const size_t sizes[] = {8, 9, 255, 4096, 65537, 1 << 20, (24 << 20) + 3, 8, 5 << 20};
    Bench *bench = *state;
    uint8_t *memory[COUNT_OF(sizes)], *expected[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        memory[i] = bench_allocate(bench, sizes[i]);
        expected[i] = pattern(bench, sizes[i]);
    }
    for (int i = 0; i < COUNT_OF(sizes); i++)
        upload(bench, memory[i], expected[i], sizes[i]);
    for (int i = 0; i < COUNT_OF(sizes); i++)
        expect_bytes(bench, memory[i], expected[i], sizes[i]);
}

static void transfers_touch_only_their_bytes(void **state)
{
    enum { BYTES = 5000 };
    Bench *bench = *state;
    uint8_t *memory = bench_allocate(bench, BYTES);
    uint8_t *expected = pattern(bench, BYTES), *patch = pattern(bench, 13);
    upload(bench, memory, expected, BYTES);
    MUST(bench->backend->zero(bench->device, memory + 3, 4001, &err));
    memset(expected + 3, 0, 4001);
    upload(bench, memory + 101, patch, 13);
    memcpy(expected + 101, patch, 13);
    expect_bytes(bench, memory, expected, BYTES);
    expect_bytes(bench, memory + 99, expected + 99, 17);
}

/* total = 2 * total + input, so a run that is lost, repeated or out of turn changes the result. It
 * starts again before it outgrows a float's integers. */
static void check_stream_of_steps(Bench *bench, int64_t count, int rounds)
{
    enum { STEPS = 16 };
    Tensor input = zero_vector(bench, count), total = zero_vector(bench, count);
    Tensor grand_total = zero_vector(bench, count);
    Call step_calls[] = {add_call(total, total, total), add_call(total, total, input)};
    Call round_call = add_call(grand_total, grand_total, total);
    Program *step = compile(bench, step_calls, COUNT_OF(step_calls));
    Program *finish_round = compile(bench, &round_call, 1);
    int expected = 0;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < STEPS; i++) {
            int value = (round + i) % 7;
            upload(bench, input.data, floats(bench, count, value), sizeof(float) * count);
            MUST(bench->backend->run(bench->device, step, &err));
            expected += value << (STEPS - 1 - i);
        }
        MUST(bench->backend->run(bench->device, finish_round, &err));
        MUST(bench->backend->zero(bench->device, total.data, sizeof(float) * count, &err));
    }
    expect_bytes(bench, grand_total.data, floats(bench, count, expected), sizeof(float) * count);
}

static void work_takes_effect_in_order(void **state)
{
    check_stream_of_steps(*state, 2, 20);
    check_stream_of_steps(*state, 100003, 2);
}

/* As a training loop does it: each step posts, and reads what an earlier one posted. */
static void mail_holds_what_was_there_when_posted(void **state)
{
    enum {
        COUNT = READBACK_BYTES / sizeof(float),
        STEPS = 3 * READBACK_SLOTS,
        LATE = READBACK_SLOTS - 1
    };
    Bench *bench = *state;
    const Backend *backend = bench->backend;
    Tensor counter = zero_vector(bench, COUNT), ones = zero_vector(bench, COUNT);
    upload(bench, ones.data, floats(bench, COUNT, 1), READBACK_BYTES);
    Call call = add_call(counter, counter, ones);
    Program *increment = compile(bench, &call, 1);
    for (int step = 0; step < STEPS + LATE; step++) {
        MUST(backend->run(bench->device, increment, &err));
        if (step < STEPS)
            MUST(backend->begin_readback(bench->device, step % READBACK_SLOTS, counter.data,
                                         READBACK_BYTES, &err));
        int posted = step - LATE;
        if (posted < 0)
            continue;
        float found[COUNT];
        MUST(backend->end_readback(bench->device, posted % READBACK_SLOTS, found, READBACK_BYTES,
                                   &err));
        assert_memory_equal(found, floats(bench, COUNT, posted + 1), READBACK_BYTES);
    }
}

static void impossible_allocation_is_a_memory_error(void **state)
{
    static const size_t sizes[] = {(size_t)1 << 60, SIZE_MAX};
    Bench *bench = *state;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        void *memory;
        Error err = {0};
        assert_false(bench->backend->allocate(&memory, bench->device, sizes[i], &err));
        assert_int_equal(err.kind, ERROR_MEMORY);
        assert_string_not_equal(err.message, "");
    }
    check_stream_of_steps(bench, 2, 1);
}

/* A later program may need more scratch memory than an earlier one was given. */
static void programs_survive_later_compiling(void **state)
{
    enum { ROWS = 3000, COLUMNS = 64 };
    Bench *bench = *state;
    Tensor ones = zero_vector(bench, (int64_t)ROWS * COLUMNS), sums = zero_vector(bench, COLUMNS);
    upload(bench, ones.data, floats(bench, (int64_t)ROWS * COLUMNS, 1), shape_bytes(ones.shape));
    Program *programs[4];
    for (int newest = 0; newest < COUNT_OF(programs); newest++) {
        Call call = {KERNEL_BIAS_GRADIENT, &no_activation, .in = {ones}, .out = {sums}};
        call.in[0].shape = SHAPE(TYPE_F32, ROWS >> (COUNT_OF(programs) - newest), COLUMNS);
        call.out[0].shape = SHAPE(TYPE_F32, COLUMNS);
        programs[newest] = compile(bench, &call, 1);
        for (int i = 0; i <= newest; i++) {
            MUST(bench->backend->run(bench->device, programs[i], &err));
            expect_bytes(bench, sums.data, floats(bench, COLUMNS, ROWS >> (COUNT_OF(programs) - i)),
                         shape_bytes(sums.shape));
        }
    }
}

const struct CMUnitTest interface_tests[] = {
    cmocka_unit_test(device_describes_itself),
    cmocka_unit_test(uploads_of_any_size_free_their_source),
    cmocka_unit_test(transfers_touch_only_their_bytes),
    cmocka_unit_test(work_takes_effect_in_order),
    cmocka_unit_test(mail_holds_what_was_there_when_posted),
    cmocka_unit_test(impossible_allocation_is_a_memory_error),
    cmocka_unit_test(programs_survive_later_compiling),
    {0},
};
