/* The tolerance that the self-test gives each kernel, as docs/gpu-check.md states it. */
#include "kernels/check/tolerance.h"
#include "kernels/sequence.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

typedef struct Tolerances {
    double fp32, tf32, bf16, fp16;
} Tolerances;

static const Tolerances usual = {0x1p-14, 0x1p-14, 0x1p-6, 0x1p-9}, exact = {0, 0, 0, 0};
static const Tolerances update = {0x1p-18, 0x1p-18, 0x1p-18, 0x1p-18};
static const Tolerances matmul = {0x1p-14, 0x1p-7, 0x1p-6, 0x1p-9},
                        chained = {0x1p-14, 0x1p-5, 0x1p-4, 0x1p-7};

static const Tolerances *const exceptions[KERNEL_COUNT] = {
    [KERNEL_NORMALIZE] = &exact,
    [KERNEL_CAST] = &exact,
    [KERNEL_ADD] = &exact,
    [KERNEL_MAX_POOL] = &exact,
    [KERNEL_DROPOUT] = &exact,
    [KERNEL_TRANSPOSE] = &exact,
    [KERNEL_GATHER] = &exact,
    [KERNEL_BROADCAST_ADD] = &exact,
    [KERNEL_MULTIPLY] = &exact,
    [KERNEL_SPLICE] = &exact,
    [KERNEL_CACHE_STORE] = &exact,
    [KERNEL_ACCUMULATE] = &update,
    [KERNEL_ADD_STATS] = &update,
    [KERNEL_OVERFLOW_CHECK] = &update,
    [KERNEL_DEQUANTIZE] = &update,
    [KERNEL_CLIP] = &update,
    [KERNEL_SGD] = &update,
    [KERNEL_ADAMW] = &update,
    [KERNEL_DIRECTION] = &update,
    [KERNEL_TRUST] = &update,
    [KERNEL_EMA] = &update,
    [KERNEL_RUNNING_STATISTICS] = &update,
    [KERNEL_CONV] = &matmul,
    [KERNEL_CONV_INPUT_GRADIENT] = &matmul,
    [KERNEL_CONV_WEIGHT_GRADIENT] = &matmul,
    [KERNEL_MATMUL] = &matmul,
    [KERNEL_MATVEC] = &matmul,
    [KERNEL_ATTENTION] = &chained,
    [KERNEL_ATTENTION_GRADIENT] = &chained,
    [KERNEL_VOCABULARY_LOSS] = &chained,
    [KERNEL_NORM_CONV] = &chained,
    [KERNEL_NORM_CONV_GRADIENT] = &chained,
};

static double tolerance(KernelId kernel, DataType type, bool tf32)
{
    Call call = {kernel, &(AttentionParameters){0}, {{.shape = SHAPE(type, 1)}}, .tf32 = tf32};
    return mismatch_of(&call, &call, &call).tolerance;
}

static bool has(KernelId kernel, const Tolerances *expected)
{
    return tolerance(kernel, TYPE_F32, false) == expected->fp32 &&
           tolerance(kernel, TYPE_F32, true) == expected->tf32 &&
           tolerance(kernel, TYPE_BF16, false) == expected->bf16 &&
           tolerance(kernel, TYPE_F16, false) == expected->fp16;
}

static void each_kernel_has_its_documented_tolerance(void **state)
{
    (void)state;
    for (KernelId kernel = 0; kernel < KERNEL_COUNT; kernel++)
        if (!has(kernel, exceptions[kernel] ? exceptions[kernel] : &usual))
            fail_msg("%s has another tolerance", kernel_name(kernel));
}

/* KERNEL_COUNT is the id that a line added at the end of the registry would get. */
static void a_new_kernel_has_the_tolerance_of_its_type(void **state)
{
    (void)state;
    assert_true(has(KERNEL_COUNT, &usual));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kernel_has_its_documented_tolerance),
        cmocka_unit_test(a_new_kernel_has_the_tolerance_of_its_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
