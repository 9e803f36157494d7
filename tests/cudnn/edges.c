/* test_cudnn_edges [all | old]: the real cuDNN judges the shapes, precisions and GPUs that the
 * check of the recipes does not reach. Only `all` and `old` compile kernels. `old` is for Pascal
 * and Volta alone, which cuDNN serves up to 9.10. */
#include "tests/cudnn/rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

static Depth depth = UP_TO_COMPILING;

typedef struct Case {
    const char *name;
    int64_t samples, height, width, inputs, outputs;
    ConvParameters parameters;
} Case;

typedef struct Precision {
    const char *name;
    DataType type;
    bool tf32;
    int oldest; /* architecture */
} Precision;

static const Precision fp32 = {"fp32", TYPE_F32, false, 60};
static const Precision tf32 = {"tf32", TYPE_F32, true, 80};
static const Precision bf16 = {"bf16", TYPE_BF16, false, 80};
static const Precision fp16 = {"fp16", TYPE_F16, false, 60};

static const Case cases[] = {
    {"3x3", 32, 14, 14, 32, 64, {{{3, 3}, {1, 1}, {1, 1}}, .groups = 1}},
    {"7x7 stem", 32, 224, 224, 3, 64, {{{7, 7}, {2, 2}, {3, 3}}, .groups = 1}},
    {"strided", 8, 15, 16, 16, 32, {{{3, 3}, {2, 2}, {1, 1}}, .groups = 1}},
    {"1x1", 32, 7, 7, 512, 2048, {{{1, 1}, {1, 1}, {0, 0}}, .groups = 1}},
    {"grouped", 8, 14, 14, 32, 64, {{{3, 3}, {1, 1}, {1, 1}}, .groups = 4}},
    {"depthwise", 32, 28, 28, 96, 96, {{{3, 3}, {1, 1}, {1, 1}}, .groups = 96}},
    {"strided depthwise 5x5", 4, 9, 9, 7, 14, {{{5, 5}, {2, 2}, {2, 2}}, .groups = 7}},
    {"1x1 of 36 to 12", 64, 56, 56, 36, 12, {{{1, 1}, {1, 1}, {0, 0}}, .groups = 1}},
    {"depthwise of 36", 64, 56, 56, 36, 36, {{{3, 3}, {1, 1}, {1, 1}}, .groups = 36}},
    {"odd channels", 3, 9, 11, 5, 7, {{{3, 3}, {1, 1}, {0, 0}}, .groups = 1}},
    {"oblong", 2, 9, 12, 6, 9, {{{1, 4}, {2, 3}, {0, 2}}, .groups = 3}},
    {"padding past the filter", 2, 5, 5, 4, 4, {{{1, 1}, {1, 1}, {2, 2}}, .groups = 1}},
    {"dilated", 8, 28, 28, 64, 64, {{{3, 3}, {1, 1}, {2, 2}}, 1, {2, 2}}},
    {"dilated and strided", 2, 15, 17, 5, 7, {{{3, 3}, {2, 2}, {1, 1}}, 1, {2, 3}}},
    {"dilated depthwise", 8, 14, 14, 96, 96, {{{3, 3}, {1, 1}, {4, 4}}, 96, {4, 4}}},
    {"one of everything", 1, 1, 1, 1, 1, {{{1, 1}, {1, 1}, {0, 0}}, .groups = 1}},
};

static int64_t output_size(int64_t input, const Window *window, int axis)
{
    int64_t padded = input + 2 * (int64_t)window->padding[axis];
    return (padded - window->size[axis]) / window->stride[axis] + 1;
}

static Call call_of(const Case *c, KernelId kernel, const Precision *precision)
{
    DataType type = precision->type;
    const Window *window = &c->parameters.window;
    const Window dilated = conv_dilated_window(&c->parameters);
    Tensor x = {.shape = SHAPE(type, c->samples, c->height, c->width, c->inputs)};
    Tensor w = {.shape = SHAPE(type, c->outputs, window->size[0], window->size[1],
                               c->inputs / c->parameters.groups)};
    Tensor y = {.shape = SHAPE(type, c->samples, output_size(c->height, &dilated, 0),
                               output_size(c->width, &dilated, 1), c->outputs)};
    if (kernel == KERNEL_CONV)
        return (Call){kernel, &c->parameters, {x, w}, {y}, .tf32 = precision->tf32};
    if (kernel == KERNEL_CONV_INPUT_GRADIENT)
        return (Call){kernel, &c->parameters, {y, w}, {x}, .tf32 = precision->tf32};
    return (Call){kernel, &c->parameters, {y, x}, {w}, .tf32 = precision->tf32};
}

static bool plan_is_sound(const Case *c, KernelId kernel, const Precision *precision,
                          int architecture)
{
    Call call = call_of(c, kernel, precision);
    Error err;
    bool has_tensor_cores = architecture >= 70;
    if (judge_convolution(&call, architecture, depth, !has_tensor_cores, &err))
        return true;
    print_error("sm_%d, %s, %s: %s\n", architecture, c->name, kernel_name(kernel), err.message);
    return false;
}

static int count_unsound(const Precision *precision, int architecture)
{
    const KernelId kernels[] = {KERNEL_CONV, KERNEL_CONV_INPUT_GRADIENT,
                                KERNEL_CONV_WEIGHT_GRADIENT};
    int failures = 0;
    for (int c = 0; c < COUNT_OF(cases); c++)
        for (int k = 0; k < COUNT_OF(kernels); k++)
            failures += !plan_is_sound(&cases[c], kernels[k], precision, architecture);
    return failures;
}

static void every_case_has_a_plan(void **state)
{
    const Precision *precision = *state;
    const int architectures[] = {75, 80, 89, 90, 100, 120};
    int failures = 0;
    for (int a = 0; a < COUNT_OF(architectures); a++)
        if (architectures[a] >= precision->oldest)
            failures += count_unsound(precision, architectures[a]);
    assert_int_equal(failures, 0);
}

static void every_case_has_a_plan_on_old_cards(void **state)
{
    (void)state;
    const int architectures[] = {60, 61, 70};
    for (int a = 0; a < COUNT_OF(architectures); a++)
        assert_int_equal(
            count_unsound(&fp32, architectures[a]) + count_unsound(&fp16, architectures[a]), 0);
}

static void a_wrong_shape_is_refused(void **state)
{
    (void)state;
    Call call = call_of(&cases[0], KERNEL_CONV, &fp32);
    call.out[0].shape.dims[1]++;
    Error err;
    assert_false(judge_convolution(&call, 90, depth, false, &err));
    assert_non_null(strstr(err.message, "BAD_PARAM"));
}

static void an_excluded_engine_gives_way_to_the_next(void **state)
{
    (void)state;
    Call depthwise = call_of(&cases[5], KERNEL_CONV, &bf16);
    EngineChoice usual, unaffected, other;
    Error err;
    assert_true(choose_for_convolution(&usual, &depthwise, 86, "", &err));
    char text[32];
    snprintf(text, sizeof text, "dgrad:%d", (int)usual.engine);
    assert_true(choose_for_convolution(&unaffected, &depthwise, 86, text, &err));
    assert_memory_equal(&usual, &unaffected, sizeof usual);
    snprintf(text, sizeof text, "fprop:%d", (int)usual.engine);
    assert_true(choose_for_convolution(&other, &depthwise, 86, text, &err));
    assert_int_not_equal(usual.engine, other.engine);
}

/* Otherwise, saving a pass over memory could cost a slower convolution. */
static void an_addend_changes_no_engine(void **state)
{
    (void)state;
    const int architectures[] = {80, 90, 120};
    for (int a = 0; a < COUNT_OF(architectures); a++) {
        for (int c = 0; c < 4; c++) {
            Call call = call_of(&cases[c], KERNEL_CONV_INPUT_GRADIENT, &bf16);
            EngineChoice alone, adding;
            Error err;
            assert_true(choose_for_convolution(&alone, &call, architectures[a], "", &err));
            call.in[2] = call.out[0];
            assert_true(choose_for_convolution(&adding, &call, architectures[a], "", &err));
            assert_memory_equal(&alone, &adding, sizeof alone);
        }
    }
}

static void a_choice_tells_an_engines_knobs_apart(void **state)
{
    (void)state;
    EngineChoice choices[4];
    int differing = 0;
    for (int i = 0; i < COUNT_OF(choices); i++) {
        Call call = call_of(&cases[i], KERNEL_CONV, &tf32);
        Error err;
        assert_true(choose_for_convolution(&choices[i], &call, 80, "", &err));
        differing += choices[i].knobs != choices[0].knobs;
    }
    assert_true(differing > 0);
}

#define ONE(name, type, value)                            \
    {                                                     \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, &(value) \
    }
#define PAIR(name, values)                             \
    {                                                  \
        CUDNN_ATTR_##name, CUDNN_TYPE_INT64, 2, values \
    }

/* A 1x1 convolution, fused with the sums of its result and of the squares. */
static bool build_convolution_with_statistics(EngineRequest *request, Descriptors *owner,
                                              Error *err)
{
    enum { X, W, Y, SUMS, SQUARES, TENSORS, C = 64 };
    const Layout image = {
        CUDNN_DATA_BFLOAT16, {8, C, 8, 8}, {(int64_t)8 * 8 * C, 1, (int64_t)8 * C, C}};
    const Layout weight = {CUDNN_DATA_BFLOAT16, {C, C, 1, 1}, {C, 1, C, C}};
    const Layout sums = {CUDNN_DATA_FLOAT, {1, C, 1, 1}, {C, 1, C, C}};
    const Layout *layouts[TENSORS] = {&image, &weight, &image, &sums, &sums};
    Descriptor tensors[TENSORS], window;
    for (int i = 0; i < TENSORS; i++)
        if (!descriptor_of_tensor(&tensors[i], owner, layouts[i], STORAGE_DEVICE, i + 1, err))
            return false;
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const cudnnGenStatsMode_t statistics = CUDNN_GENSTATS_SUM_SQSUM;
    const int64_t axes = 2, zeros[] = {0, 0}, ones[] = {1, 1};
    const float alpha = 1, beta = 0;
    const Attribute shape[] = {
        ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, type),
        ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, mode),
        ONE(CONVOLUTION_SPATIAL_DIMS, INT64, axes),
        PAIR(CONVOLUTION_PRE_PADDINGS, zeros),
        PAIR(CONVOLUTION_POST_PADDINGS, zeros),
        PAIR(CONVOLUTION_DILATIONS, ones),
        PAIR(CONVOLUTION_FILTER_STRIDES, ones),
    };
    const Attribute convolution[] = {
        ONE(OPERATION_CONVOLUTION_FORWARD_X, BACKEND_DESCRIPTOR, tensors[X]),
        ONE(OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR, tensors[W]),
        ONE(OPERATION_CONVOLUTION_FORWARD_Y, BACKEND_DESCRIPTOR, tensors[Y]),
        ONE(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, BACKEND_DESCRIPTOR, window),
        ONE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, alpha),
        ONE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, beta),
    };
    const Attribute summing[] = {
        ONE(OPERATION_GENSTATS_MODE, GENSTATS_MODE, statistics),
        ONE(OPERATION_GENSTATS_MATH_PREC, DATA_TYPE, type),
        ONE(OPERATION_GENSTATS_XDESC, BACKEND_DESCRIPTOR, tensors[Y]),
        ONE(OPERATION_GENSTATS_SUMDESC, BACKEND_DESCRIPTOR, tensors[SUMS]),
        ONE(OPERATION_GENSTATS_SQSUMDESC, BACKEND_DESCRIPTOR, tensors[SQUARES]),
    };
    Descriptor *operations = ARENA_NEW(&owner->arena, Descriptor, 2);
    request->operations = operations;
    request->count = 2;
    return descriptor_build(&window, owner, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, shape,
                            COUNT_OF(shape), err) &&
           descriptor_build(&operations[0], owner,
                            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, convolution,
                            COUNT_OF(convolution), err) &&
           descriptor_build(&operations[1], owner, CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR,
                            summing, COUNT_OF(summing), err);
}

/* Its notes call it deterministic, so only its code gives it away. */
static void a_convolution_with_statistics_is_caught(void **state)
{
    (void)state;
    Error err;
    assert_false(judge_graph(build_convolution_with_statistics, 80, &err));
    print_message("%s\n", err.message);
    assert_non_null(strstr(err.message, "float atomic"));
}

enum { TENTH = 6554 };

/* Sequences, heads, length, head size, stride, group, dropout, its scale, causal, with lengths,
 * type. */
static const AttentionConfig forms[] = {
    {1, 1, 2, 8, 8, 1, 0, 1, false, true, TYPE_BF16},
    {3, 3, 37, 24, 216, 1, TENTH, 1.1F, true, true, TYPE_BF16},
    {2, 2, 129, 72, 144, 1, TENTH, 1.1F, false, true, TYPE_BF16},
    {2, 2, 129, 72, 144, 1, TENTH, 1.1F, true, true, TYPE_F16},
    {2, 16, 2048, 128, 6144, 1, 0, 1, true, false, TYPE_BF16},
    {2, 2, 128, 136, 272, 1, 0, 1, false, true, TYPE_BF16},
    {2, 2, 256, 256, 1536, 1, TENTH, 1.1F, true, false, TYPE_BF16},
    {2, 4, 37, 16, 64, 4, TENTH, 1.1F, true, true, TYPE_BF16},
    {65535, 4, 8, 16, 64, 1, 0, 1, false, true, TYPE_BF16},
    {4, 16, 8192, 64, 3072, 1, 0, 1, true, false, TYPE_BF16},
};

/* The heads of SmolLM2-135M, Qwen2.5-0.5B, Qwen3-0.6B and Llama 3 8B. */
static const AttentionConfig grouped_forms[] = {
    {4, 9, 200, 64, 576, 3, 0, 1, true, true, TYPE_BF16},
    {8, 14, 1024, 64, 896, 7, 0, 1, true, false, TYPE_BF16},
    {2, 16, 512, 128, 2048, 2, 0, 1, true, true, TYPE_F16},
    {1, 32, 2048, 128, 4096, 4, 0, 1, true, false, TYPE_BF16},
};

/* Counts the plans that fail. The architecture `compiled`, unless 0, goes on to compile its. */
static int attention_failures(const AttentionConfig *form, int compiled)
{
    const int architectures[] = {80, 86, 89, 90, 100};
    const KernelId kernels[] = {KERNEL_ATTENTION, KERNEL_ATTENTION_GRADIENT};
    int failures = 0;
    assert_null(attention_unsupported_reason(form, 90, 91900));
    for (int a = 0; a < COUNT_OF(architectures); a++) {
        if (attention_unsupported_reason(form, architectures[a], dnn.cudnnGetVersion()))
            continue;
        for (int k = 0; k < COUNT_OF(kernels); k++) {
            Error err;
            if (judge_attention(form, kernels[k], architectures[a],
                                architectures[a] == compiled ? WITH_COMPILING : depth, &err))
                continue;
            print_error("sm_%d, %s of %dx%dx%dx%d: %s\n", architectures[a], kernel_name(kernels[k]),
                        form->sequences, form->heads, form->length, form->head_size, err.message);
            failures++;
        }
    }
    return failures;
}

/* A plan that fails is an error, so the product must not ask for too much. */
static void attention_without_an_obstacle_is_fused(void **state)
{
    (void)state;
    int failures = 0;
    for (int i = 0; i < COUNT_OF(forms); i++)
        failures += attention_failures(&forms[i], 0);
    assert_int_equal(failures, 0);
}

static void grouped_query_attention_compiles(void **state)
{
    (void)state;
    int failures = 0;
    for (int i = 0; i < COUNT_OF(grouped_forms); i++)
        failures += attention_failures(&grouped_forms[i], i % 2 ? 90 : 80);
    assert_int_equal(failures, 0);
}

static void obstacles_follow_shape_gpu_and_version(void **state)
{
    (void)state;
    const AttentionConfig *plain = &forms[0], *dropping = &forms[1];
    assert_non_null(attention_unsupported_reason(plain, 90, 91001));
    assert_null(attention_unsupported_reason(dropping, 90, 91002));
    assert_non_null(attention_unsupported_reason(dropping, 90, 91300));
    assert_null(attention_unsupported_reason(plain, 90, 91300));
    assert_non_null(attention_unsupported_reason(plain, 100, 91800));
    assert_null(attention_unsupported_reason(plain, 100, 91801));
    assert_non_null(attention_unsupported_reason(dropping, 100, 91900));
    assert_non_null(attention_unsupported_reason(plain, 110, 91900));
    assert_non_null(attention_unsupported_reason(plain, 120, 91900));
    AttentionConfig larger = forms[COUNT_OF(forms) - 1];
    larger.sequences++;
    assert_non_null(attention_unsupported_reason(&larger, 90, 91900));
}

static void an_odd_head_size_is_refused(void **state)
{
    (void)state;
    const AttentionConfig form = {4, 2, 48, 20, 40, 1, 0, 1, false, true, TYPE_BF16};
    assert_non_null(attention_unsupported_reason(&form, 90, 91900));
    Error err;
    assert_false(judge_attention(&form, KERNEL_ATTENTION, 90, WITH_COMPILING, &err));
}

int main(int argc, char **argv)
{
    bool is_old = argc == 2 && strcmp(argv[1], "old") == 0;
    if (is_old || (argc == 2 && strcmp(argv[1], "all") == 0)) {
        depth = WITH_COMPILING;
    } else if (argc > 1) {
        fprintf(stderr, "usage: %s [all | old]\n", argv[0]);
        return 2;
    }
    if (!rig_start())
        return SKIPPED;
    const struct CMUnitTest old[] = {cmocka_unit_test(every_case_has_a_plan_on_old_cards)};
    if (is_old)
        return cmocka_run_group_tests(old, NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_without_an_obstacle_is_fused),
        cmocka_unit_test(grouped_query_attention_compiles),
        cmocka_unit_test(obstacles_follow_shape_gpu_and_version),
        cmocka_unit_test(an_odd_head_size_is_refused),
        {"every case has a plan in fp32", every_case_has_a_plan, .initial_state = (void *)&fp32},
        {"every case has a plan in tf32", every_case_has_a_plan, .initial_state = (void *)&tf32},
        {"every case has a plan in bf16", every_case_has_a_plan, .initial_state = (void *)&bf16},
        {"every case has a plan in fp16", every_case_has_a_plan, .initial_state = (void *)&fp16},
        cmocka_unit_test(a_wrong_shape_is_refused),
        cmocka_unit_test(an_excluded_engine_gives_way_to_the_next),
        cmocka_unit_test(an_addend_changes_no_engine),
        cmocka_unit_test(a_choice_tells_an_engines_knobs_apart),
        cmocka_unit_test(a_convolution_with_statistics_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
