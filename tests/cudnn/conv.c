/* The real cuDNN judges the product's convolution descriptors. */
#include "kernels/cuda/conv.h"

#include "tests/cudnn/rig.h"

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

static const Precision fp32 = {"fp32", TYPE_F32, false, 75};
static const Precision tf32 = {"tf32", TYPE_F32, true, 80};
static const Precision bf16 = {"bf16", TYPE_BF16, false, 80};

static const Case cases[] = {
    {"3x3", 32, 14, 14, 32, 64, {{{3, 3}, {1, 1}, {1, 1}}, 1}},
    {"one input channel", 32, 28, 28, 1, 32, {{{3, 3}, {1, 1}, {1, 1}}, 1}},
    {"7x7 stem", 32, 224, 224, 3, 64, {{{7, 7}, {2, 2}, {3, 3}}, 1}},
    {"large 3x3", 128, 56, 56, 64, 64, {{{3, 3}, {1, 1}, {1, 1}}, 1}},
    {"strided", 8, 15, 16, 16, 32, {{{3, 3}, {2, 2}, {1, 1}}, 1}},
    {"1x1", 32, 7, 7, 512, 2048, {{{1, 1}, {1, 1}, {0, 0}}, 1}},
    {"strided 1x1", 32, 56, 56, 64, 128, {{{1, 1}, {2, 2}, {0, 0}}, 1}},
    {"grouped", 8, 14, 14, 32, 64, {{{3, 3}, {1, 1}, {1, 1}}, 4}},
    {"depthwise", 32, 28, 28, 96, 96, {{{3, 3}, {1, 1}, {1, 1}}, 96}},
    {"strided depthwise 5x5", 4, 9, 9, 7, 14, {{{5, 5}, {2, 2}, {2, 2}}, 7}},
    {"ResNet-50 shortcut", 64, 14, 14, 1024, 2048, {{{1, 1}, {2, 2}, {0, 0}}, 1}},
    {"MobileNetV2 stem", 64, 224, 224, 3, 32, {{{3, 3}, {2, 2}, {1, 1}}, 1}},
    {"MobileNetV2 expansion", 64, 112, 112, 16, 96, {{{1, 1}, {1, 1}, {0, 0}}, 1}},
    {"MobileNetV2 strided depthwise", 64, 112, 112, 96, 96, {{{3, 3}, {2, 2}, {1, 1}}, 96}},
    {"MNASNet depthwise", 64, 7, 7, 1152, 1152, {{{5, 5}, {1, 1}, {2, 2}}, 1152}},
    {"MNASNet strided depthwise", 64, 56, 56, 72, 72, {{{5, 5}, {2, 2}, {2, 2}}, 72}},
    {"1x1 of 36 to 12", 64, 56, 56, 36, 12, {{{1, 1}, {1, 1}, {0, 0}}, 1}},
    {"depthwise of 36", 64, 56, 56, 36, 36, {{{3, 3}, {1, 1}, {1, 1}}, 36}},
    {"odd channels", 3, 9, 11, 5, 7, {{{3, 3}, {1, 1}, {0, 0}}, 1}},
    {"oblong", 2, 9, 12, 6, 9, {{{1, 4}, {2, 3}, {0, 2}}, 3}},
    {"padding past the filter", 2, 5, 5, 4, 4, {{{1, 1}, {1, 1}, {2, 2}}, 1}},
    {"one of everything", 1, 1, 1, 1, 1, {{{1, 1}, {1, 1}, {0, 0}}, 1}},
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
    Tensor x = {.shape = SHAPE(type, c->samples, c->height, c->width, c->inputs)};
    Tensor w = {.shape = SHAPE(type, c->outputs, window->size[0], window->size[1],
                               c->inputs / c->parameters.groups)};
    Tensor y = {.shape = SHAPE(type, c->samples, output_size(c->height, window, 0),
                               output_size(c->width, window, 1), c->outputs)};
    if (kernel == KERNEL_CONV)
        return (Call){kernel, &c->parameters, {x, w}, {y}, precision->tf32};
    if (kernel == KERNEL_CONV_INPUT_GRADIENT)
        return (Call){kernel, &c->parameters, {y, w}, {x}, precision->tf32};
    return (Call){kernel, &c->parameters, {y, x}, {w}, precision->tf32};
}

static bool plan_call(unsigned *notes, const Call *call, int architecture, Error *err)
{
    Descriptors owner = {0};
    Descriptor gpu;
    EngineTarget target = describe_gpu(&gpu, &owner, architecture);
    EnginePlan plan;
    bool planned = conv_plan(&plan, &owner, call, &target, err);
    if (planned) {
        *notes = notes_of(&plan, &owner);
        assert_in_range(plan.workspace_bytes, 0, CONV_WORKSPACE_LIMIT);
    }
    descriptors_free(&owner);
    return planned;
}

/* Long sums must get the tensor cores that they are allowed. For short ones, cuDNN itself may rank
 * a plain engine first. */
static bool plan_is_sound(const Case *c, KernelId kernel, const Precision *precision,
                          int architecture)
{
    Call call = call_of(c, kernel, precision);
    unsigned notes;
    Error err;
    if (!plan_call(&notes, &call, architecture, &err)) {
        print_error("sm_%d, %s, %s: %s\n", architecture, c->name, kernel_name(kernel), err.message);
        return false;
    }
    const int32_t *size = c->parameters.window.size;
    bool is_long = c->inputs / c->parameters.groups * size[0] * size[1] >= 512;
    unsigned wanted = precision != &fp32 && is_long ? NOTE(TENSOR_CORE) : 0;
    unsigned unwanted = NOTE(NONDETERMINISTIC) | NOTE(DOWN_CONVERT_INPUTS) |
                        NOTE(REDUCED_PRECISION_REDUCTION) |
                        (precision == &fp32 ? NOTE(TENSOR_CORE) : 0);
    if ((notes & (wanted | unwanted)) == wanted)
        return true;
    print_error("sm_%d, %s, %s: the %s plan has the notes %#x\n", architecture, c->name,
                kernel_name(kernel), precision->name, notes);
    return false;
}

static void every_case_has_a_plan(void **state)
{
    const Precision *precision = *state;
    const int architectures[] = {75, 80, 89, 90, 100, 120};
    const KernelId kernels[] = {KERNEL_CONV, KERNEL_CONV_INPUT_GRADIENT,
                                KERNEL_CONV_FILTER_GRADIENT};
    int failures = 0;
    for (int a = 0; a < COUNT_OF(architectures); a++)
        for (int c = 0; c < COUNT_OF(cases) && architectures[a] >= precision->oldest; c++)
            for (int k = 0; k < COUNT_OF(kernels); k++)
                failures += !plan_is_sound(&cases[c], kernels[k], precision, architectures[a]);
    assert_int_equal(failures, 0);
}

/* These two show that cuDNN does read the descriptors. */
static void a_wrong_shape_is_refused(void **state)
{
    (void)state;
    Call call = call_of(&cases[0], KERNEL_CONV, &fp32);
    call.out[0].shape.dims[1]++;
    unsigned notes;
    Error err;
    assert_false(plan_call(&notes, &call, 90, &err));
    assert_non_null(strstr(err.message, "BAD_PARAM"));
}

static void mixed_types_are_refused(void **state)
{
    (void)state;
    Call call = call_of(&cases[0], KERNEL_CONV_FILTER_GRADIENT, &bf16);
    call.in[1].shape.type = TYPE_F32;
    unsigned notes;
    Error err;
    assert_false(plan_call(&notes, &call, 90, &err));
}

int main(void)
{
    if (!rig_start(90800))
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        {"every case has a plan in fp32", every_case_has_a_plan, .initial_state = (void *)&fp32},
        {"every case has a plan in tf32", every_case_has_a_plan, .initial_state = (void *)&tf32},
        {"every case has a plan in bf16", every_case_has_a_plan, .initial_state = (void *)&bf16},
        cmocka_unit_test(a_wrong_shape_is_refused),
        cmocka_unit_test(mixed_types_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
