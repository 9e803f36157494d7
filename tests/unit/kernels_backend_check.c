/* The check's judgement of a CPU device whose calls are tampered with, in ways that a kernel's
 * contract allows and in ways that it does not. */
#include "base/random.h"
#include "kernels/check/backend_check.h"
#include "kernels/sequence.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static BackendCheck backend_check;
static Backend subject;
static const Backend *backend;
static Device *device;
static Error error;
/* What the device gets in place of each call. */
static Call tampered;

static bool compile_tampered(Program **program, Device *own, const Call *calls, int count,
                             Error *err)
{
    (void)calls;
    return cpu_backend.compile(program, own, &tampered, count, err);
}

static int open_device(void **state)
{
    (void)state;
    subject = cpu_backend;
    subject.compile = compile_tampered;
    backend = backend_check_backend(&backend_check, &subject);
    return !backend->open(&device, 0, &error);
}

static int close_device(void **state)
{
    (void)state;
    backend->close(device);
    return 0;
}

static Tensor holding(Shape shape, const void *contents)
{
    Tensor tensor = {.shape = shape};
    assert_true(backend->allocate(&tensor.data, device, shape_bytes(shape), &error));
    if (contents)
        assert_true(backend->upload(device, tensor.data, contents, shape_bytes(shape), &error));
    return tensor;
}

/* Uniform from -1 to 1. The same stream gives the same numbers. */
static Tensor drawn(Shape shape, uint32_t stream, float factor)
{
    char *contents = malloc(shape_bytes(shape));
    int64_t size = type_bytes(shape.type);
    for (int64_t i = 0; i < shape_elements(shape); i++) {
        float value = factor * 0x1p-31F * (float)(int32_t)random_words(1, stream, 0, i, 0).word[0];
        /* A bf16 is the upper half. */
        memcpy(contents + i * size, (char *)&value + sizeof value - size, size);
    }
    Tensor tensor = holding(shape, contents);
    free(contents);
    return tensor;
}

static CheckOutcome judge(const Call *call)
{
    Program *program;
    backend_check.findings[call->kernel] = (Finding){0};
    assert_true(backend->compile(&program, device, call, 1, &error));
    assert_true(backend->run(device, program, &error));
    return backend_check.findings[call->kernel].outcome;
}

static void a_matmul_may_lose_bits_only_in_tf32(void **state)
{
    (void)state;
    Shape shape = SHAPE(TYPE_F32, 16, 16);
    Call call = {.kernel = KERNEL_MATMUL,
                 &(MatmulParameters){0},
                 {drawn(shape, 1, 1), drawn(shape, 2, 1)},
                 {holding(shape, NULL)}};
    tampered = call;
    assert_int_equal(judge(&call), OUTCOME_RIGHT);
    tampered.in[0] = drawn(shape, 1, 1 + 0x1p-12F);
    assert_int_equal(judge(&call), OUTCOME_WRONG);
    call.tf32 = true;
    assert_int_equal(judge(&call), OUTCOME_RIGHT);
    tampered.in[0] = drawn(shape, 1, 1.02F);
    assert_int_equal(judge(&call), OUTCOME_WRONG);
    tampered.in[0] = drawn(shape, 1, NAN);
    assert_int_equal(judge(&call), OUTCOME_WRONG);
}

static void a_derivative_may_flip_only_at_the_kink(void **state)
{
    (void)state;
    Shape shape = SHAPE(TYPE_F32, 4, 1), channels = SHAPE(TYPE_F32, 1);
    Call call = {.kernel = KERNEL_BATCH_NORM_GRADIENT,
                 &(BatchNormParameters){.epsilon = 1e-5F, ACTIVATION_RELU},
                 {drawn(shape, 1, 1), holding(shape, (float[]){-2, 0, 0.001F, 2}),
                  holding(SHAPE(TYPE_F32, 1, 2, 1), (float[]){0, 2}),
                  holding(channels, &(float){1}), holding(channels, NULL)},
                 {holding(shape, NULL), holding(channels, NULL), holding(channels, NULL)}};
    tampered = call;
    tampered.in[4] = holding(channels, &(float){1e-7F});
    assert_int_equal(judge(&call), OUTCOME_RIGHT);
    tampered.in[4] = holding(channels, &(float){-0.01F});
    assert_int_equal(judge(&call), OUTCOME_WRONG);
}

/* Without `key_width`, q holds k and v. */
static void judge_masks(int64_t key_width)
{
    enum { TOKENS = 32, HEADS = 4, WIDTH = 64 };
    AttentionParameters ours = {{1, 0, 6554, 1 / 0.9F}, HEADS, TOKENS, false}, theirs = ours;
    theirs.dropout.seed++;
    int32_t token_indices[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        token_indices[i] = i;
    Shape qkv = SHAPE(TYPE_BF16, TOKENS, key_width ? WIDTH : 3 * (int64_t)WIDTH);
    Shape single = SHAPE(TYPE_BF16, TOKENS, WIDTH);
    Call forward = {.kernel = KERNEL_ATTENTION,
                    &ours,
                    {drawn(qkv, 1, 2),
                     [ATTENTION_SPANS] = holding(SHAPE(TYPE_I32, 1, 2), (int32_t[]){0, TOKENS}),
                     holding(SHAPE(TYPE_U8, sizeof(MicroBatchHeader)), NULL),
                     holding(SHAPE(TYPE_I32, TOKENS), token_indices)},
                    {holding(single, NULL), holding(SHAPE(TYPE_F32, TOKENS, HEADS), NULL)}};
    for (int part = 1; part < 3 && key_width; part++)
        forward.in[part] = drawn(SHAPE(TYPE_BF16, TOKENS, key_width), 2 + part, 2);
    tampered = forward;
    tampered.parameters = &theirs;
    assert_int_equal(judge(&forward), OUTCOME_RIGHT);

    Call gradient = {.kernel = KERNEL_ATTENTION_GRADIENT, &ours, .out = {holding(qkv, NULL)}};
    memcpy(gradient.in, forward.in, sizeof gradient.in);
    for (int part = 1; part < 3 && key_width; part++)
        gradient.out[part] = holding(forward.in[part].shape, NULL);
    gradient.in[ATTENTION_Y] = forward.out[0];
    gradient.in[ATTENTION_LOGSUMEXP] = forward.out[1];
    gradient.in[ATTENTION_DY] = drawn(single, 2, 1);
    tampered = gradient;
    assert_int_equal(judge(&gradient), OUTCOME_WRONG);
    tampered.parameters = &theirs;
    assert_int_equal(judge(&gradient), OUTCOME_RIGHT);
}

static void attention_may_have_its_own_mask_but_only_one(void **state)
{
    (void)state;
    judge_masks(0);
    judge_masks(32);
}

#define WITH_DEVICE(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_DEVICE(a_matmul_may_lose_bits_only_in_tf32),
        WITH_DEVICE(a_derivative_may_flip_only_at_the_kink),
        WITH_DEVICE(attention_may_have_its_own_mask_but_only_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
