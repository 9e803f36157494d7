/* The stand-in for cuDNN: what finalizing a descriptor checks and works out. */
#include "tests/simulator/libraries/dnn.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* see dnn_attributes.c */

#define GET(name) descriptor_attribute(descriptor, CUDNN_ATTR_##name)

/* Copies `count` numbers, each of which must be at least `least`. */
static cudnnStatus_t take(int64_t *numbers, const Attribute *attribute, int count, int64_t least,
                          const char *name)
{
    REQUIRE(attribute->count == count, CUDNN_STATUS_BAD_PARAM, "there must be %d %s, not %ld",
            count, name, attribute->count);
    for (int i = 0; i < count; i++) {
        numbers[i] = attribute->numbers[i];
        REQUIRE(numbers[i] >= least && numbers[i] <= INT32_MAX, CUDNN_STATUS_BAD_PARAM,
                "%ld is out of range for %s", numbers[i], name);
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_tensor(Descriptor *descriptor)
{
    View *view = &descriptor->meaning.view;
    TRY(take(view->sizes, GET(TENSOR_DIMENSIONS), 4, 1, "dimensions"));
    TRY(take(view->strides, GET(TENSOR_STRIDES), 4, 1, "strides"));
    view->uid = GET(TENSOR_UNIQUE_ID)->numbers[0];
    view->alignment = GET(TENSOR_BYTE_ALIGNMENT)->numbers[0];
    view->type = (cudnnDataType_t)GET(TENSOR_DATA_TYPE)->numbers[0];
    int64_t bytes = sim_max(1, (int64_t)view_element_bytes(view));
    REQUIRE(view->alignment > 0 && view->alignment % bytes == 0, CUDNN_STATUS_BAD_PARAM,
            "the elements cannot be aligned to %ld bytes", view->alignment);
    bool is_virtual = GET(TENSOR_IS_VIRTUAL)->numbers[0];
    bool by_value = GET(TENSOR_IS_BY_VALUE)->numbers[0];
    REQUIRE(!by_value || (!is_virtual && view_elements(view) == 1), CUDNN_STATUS_BAD_PARAM,
            "only a scalar that is not virtual can be passed by value");
    view->place = is_virtual ? VIRTUAL : by_value ? BY_VALUE : ON_DEVICE;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_convolution(Descriptor *descriptor)
{
    Convolution *convolution = &descriptor->meaning.convolution;
    REQUIRE(GET(CONVOLUTION_SPATIAL_DIMS)->numbers[0] == 2, CUDNN_STATUS_NOT_SUPPORTED,
            "only 2-D convolutions are simulated");
    TRY(take(convolution->stride, GET(CONVOLUTION_FILTER_STRIDES), 2, 1, "filter strides"));
    TRY(take(convolution->dilation, GET(CONVOLUTION_DILATIONS), 2, 1, "dilations"));
    TRY(take(convolution->before, GET(CONVOLUTION_PRE_PADDINGS), 2, 0, "paddings"));
    TRY(take(convolution->after, GET(CONVOLUTION_POST_PADDINGS), 2, 0, "paddings"));
    convolution->flipped = GET(CONVOLUTION_CONV_MODE)->numbers[0] == CUDNN_CONVOLUTION;
    if (GET(CONVOLUTION_COMP_TYPE)->numbers[0] != CUDNN_DATA_FLOAT)
        descriptor->meaning.unsupported = "the compute type is not fp32";
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_shapes(const Convolution *convolution)
{
    const int64_t *x = convolution->views[X].sizes;
    const int64_t *w = convolution->views[W].sizes;
    const int64_t *y = convolution->views[Y].sizes;
    REQUIRE(x[0] == y[0], CUDNN_STATUS_BAD_PARAM, "x has %ld samples and y %ld", x[0], y[0]);
    REQUIRE(y[1] == w[0] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0, CUDNN_STATUS_BAD_PARAM,
            "a filter of %ld x %ld channels does not turn %ld into %ld", w[0], w[1], x[1], y[1]);
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (w[2 + axis] - 1) * convolution->dilation[axis] + 1;
        int64_t room = x[2 + axis] + convolution->before[axis] + convolution->after[axis] - reach;
        REQUIRE(room >= 0 && y[2 + axis] == room / convolution->stride[axis] + 1,
                CUDNN_STATUS_BAD_PARAM, "dimension %d of y cannot be %ld", 2 + axis, y[2 + axis]);
    }
    return CUDNN_STATUS_SUCCESS;
}

/* The attributes come in the order of their rules: alpha, beta, convolution, then the roles. */
static cudnnStatus_t interpret_operation(Descriptor *descriptor, Direction direction)
{
    const Attribute *alpha = &descriptor->attributes[0];
    const Attribute *tensors = &descriptor->attributes[3];
    descriptor->meaning = descriptor->attributes[2].meaning;
    Convolution *convolution = &descriptor->meaning.convolution;
    convolution->direction = direction;
    convolution->alpha = alpha->count ? alpha->real : 1;
    convolution->beta = descriptor->attributes[1].real;
    for (Role role = X; role < ROLES; role++) {
        const View *view = &tensors[role].meaning.view;
        convolution->views[role] = *view;
        if (view->type != convolution->views[X].type)
            descriptor->meaning.unsupported = "the tensors differ in type";
        if (view->place != ON_DEVICE ||
            (view->type != CUDNN_DATA_FLOAT && view_element(view) == FP32))
            descriptor->meaning.unsupported = "only floats in memory are convolved";
    }
    return check_shapes(convolution);
}

static cudnnStatus_t interpret_heuristics(Descriptor *descriptor)
{
    Meaning *meaning = &descriptor->meaning;
    *meaning = GET(ENGINEHEUR_OPERATION_GRAPH)->meaning;
    TRY(dnn_check_current(meaning->handle));
    int capability = sim_capability(meaning->handle->gpu);
    if (descriptor->fusion)
        meaning->unsupported = fusion_refusal(descriptor->fusion, capability);
    else if (meaning->convolution.views[X].type == CUDNN_DATA_BFLOAT16 && capability < AMPERE)
        meaning->unsupported = "bf16 needs compute capability 8.0";
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t interpret_plan(Descriptor *descriptor)
{
    cudnnHandle_t handle = GET(EXECUTION_PLAN_HANDLE)->meaning.handle;
    TRY(dnn_check_current(handle));
    descriptor->meaning = GET(EXECUTION_PLAN_ENGINE_CONFIG)->meaning;
    descriptor->meaning.gpu = handle->gpu;
    return dnn_engines[descriptor->meaning.engine].broken ? CUDNN_STATUS_NOT_SUPPORTED
                                                          : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t descriptor_interpret(Descriptor *descriptor)
{
    switch (descriptor->type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
        return interpret_tensor(descriptor);
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
        return interpret_convolution(descriptor);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return interpret_operation(descriptor, FORWARD);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return interpret_operation(descriptor, DATA_GRADIENT);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return interpret_operation(descriptor, FILTER_GRADIENT);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        descriptor->meaning = GET(OPERATIONGRAPH_OPS)->meaning;
        descriptor->meaning.handle = GET(OPERATIONGRAPH_HANDLE)->meaning.handle;
        return descriptor->fusion ? fusion_sort(descriptor->fusion) : CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        return interpret_heuristics(descriptor);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        return interpret_plan(descriptor);
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
        REQUIRE(GET(VARIANT_PACK_UNIQUE_IDS)->count == GET(VARIANT_PACK_DATA_POINTERS)->count,
                CUDNN_STATUS_BAD_PARAM, "the numbers of UIDs and of pointers differ");
        return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
        sim_report("engines and their configurations must come from the heuristics");
        return CUDNN_STATUS_BAD_PARAM;
    default:
        return operation_interpret(descriptor);
    }
}
