/* The stand-in for cuDNN: which attributes each descriptor takes. */
#include "tests/simulator/libraries/dnn.h"

#include <stdlib.h>

/* The plan's and the graph's handles are deprecated, but are how cuDNN 9.0 learns the device. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef struct Rule {
    const char *label;
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int most; /* elements */
    bool required;
    cudnnBackendDescriptorType_t child;
} Rule;

#define RULE(owner, name, type, most, required, child)                                         \
    {                                                                                          \
#name, CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##name, CUDNN_TYPE_##type, most, \
            required, CUDNN_BACKEND_##child##_DESCRIPTOR                                       \
    }
#define NEEDS(owner, name, type, most) RULE(owner, owner##_##name, type, most, true, owner)
#define TAKES(owner, name, type) RULE(owner, owner##_##name, type, 1, false, owner)
#define HOLDS(owner, name, child) RULE(owner, name, BACKEND_DESCRIPTOR, 1, true, child)
#define MAY_HOLD(owner, name) RULE(owner, owner##_##name, BACKEND_DESCRIPTOR, 1, false, TENSOR)
#define MUST_HOLD(owner, name, child) HOLDS(owner, owner##_##name, child)
#define OPERATION(owner, prefix, x, w, y)                                                  \
    RULE(owner, prefix##_ALPHA, FLOAT, 1, false, owner),                                   \
        RULE(owner, prefix##_BETA, FLOAT, 1, false, owner),                                \
        HOLDS(owner, prefix##_CONV_DESC, CONVOLUTION), HOLDS(owner, prefix##_##x, TENSOR), \
        HOLDS(owner, prefix##_##w, TENSOR), HOLDS(owner, prefix##_##y, TENSOR)

static const Rule rules[] = {
    NEEDS(TENSOR, DATA_TYPE, DATA_TYPE, 1),
    NEEDS(TENSOR, DIMENSIONS, INT64, MAX_ELEMENTS),
    NEEDS(TENSOR, STRIDES, INT64, MAX_ELEMENTS),
    NEEDS(TENSOR, UNIQUE_ID, INT64, 1),
    NEEDS(TENSOR, BYTE_ALIGNMENT, INT64, 1),
    TAKES(TENSOR, IS_VIRTUAL, BOOLEAN),
    TAKES(TENSOR, IS_BY_VALUE, BOOLEAN),
    NEEDS(CONVOLUTION, COMP_TYPE, DATA_TYPE, 1),
    NEEDS(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, 1),
    NEEDS(CONVOLUTION, SPATIAL_DIMS, INT64, 1),
    NEEDS(CONVOLUTION, DILATIONS, INT64, MAX_ELEMENTS),
    NEEDS(CONVOLUTION, FILTER_STRIDES, INT64, MAX_ELEMENTS),
    NEEDS(CONVOLUTION, PRE_PADDINGS, INT64, MAX_ELEMENTS),
    NEEDS(CONVOLUTION, POST_PADDINGS, INT64, MAX_ELEMENTS),
    OPERATION(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD, X, W, Y),
    OPERATION(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY),
    OPERATION(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY),
    NEEDS(MATMUL, COMP_TYPE, DATA_TYPE, 1),
    TAKES(MATMUL, PADDING_VALUE, FLOAT),
    MUST_HOLD(OPERATION_MATMUL, DESC, MATMUL),
    MUST_HOLD(OPERATION_MATMUL, ADESC, TENSOR),
    MUST_HOLD(OPERATION_MATMUL, BDESC, TENSOR),
    MUST_HOLD(OPERATION_MATMUL, CDESC, TENSOR),
    MAY_HOLD(OPERATION_MATMUL, GEMM_M_OVERRIDE_DESC),
    MAY_HOLD(OPERATION_MATMUL, GEMM_N_OVERRIDE_DESC),
    MAY_HOLD(OPERATION_MATMUL, GEMM_K_OVERRIDE_DESC),
    NEEDS(POINTWISE, MODE, POINTWISE_MODE, 1),
    NEEDS(POINTWISE, MATH_PREC, DATA_TYPE, 1),
    TAKES(POINTWISE, AXIS, INT64),
    MUST_HOLD(OPERATION_POINTWISE, PW_DESCRIPTOR, POINTWISE),
    MUST_HOLD(OPERATION_POINTWISE, XDESC, TENSOR),
    MUST_HOLD(OPERATION_POINTWISE, YDESC, TENSOR),
    MAY_HOLD(OPERATION_POINTWISE, BDESC),
    MAY_HOLD(OPERATION_POINTWISE, TDESC),
    NEEDS(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, 1),
    NEEDS(REDUCTION, COMP_TYPE, DATA_TYPE, 1),
    MUST_HOLD(OPERATION_REDUCTION, DESC, REDUCTION),
    MUST_HOLD(OPERATION_REDUCTION, XDESC, TENSOR),
    MUST_HOLD(OPERATION_REDUCTION, YDESC, TENSOR),
    MUST_HOLD(OPERATION_RESHAPE, XDESC, TENSOR),
    MUST_HOLD(OPERATION_RESHAPE, YDESC, TENSOR),
    NEEDS(RNG, DISTRIBUTION, RNG_DISTRIBUTION, 1),
    NEEDS(RNG, BERNOULLI_DIST_PROBABILITY, DOUBLE, 1),
    MUST_HOLD(OPERATION_RNG, DESC, RNG),
    MUST_HOLD(OPERATION_RNG, YDESC, TENSOR),
    MUST_HOLD(OPERATION_RNG, SEED, TENSOR),
    MUST_HOLD(OPERATION_RNG, OFFSET_DESC, TENSOR),
    RULE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, MAX_OPERATIONS, true,
         OPERATION_CONVOLUTION_FORWARD),
    TAKES(OPERATIONGRAPH, HANDLE, HANDLE),
    HOLDS(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, OPERATIONGRAPH),
    NEEDS(ENGINEHEUR, MODE, HEUR_MODE, 1),
    HOLDS(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, ENGINECFG),
    NEEDS(EXECUTION_PLAN, HANDLE, HANDLE, 1),
    NEEDS(VARIANT_PACK, UNIQUE_IDS, INT64, MAX_ELEMENTS),
    NEEDS(VARIANT_PACK, DATA_POINTERS, VOID_PTR, MAX_ELEMENTS),
    TAKES(VARIANT_PACK, WORKSPACE, VOID_PTR),
};

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *result)
{
    sim_call = __func__;
    Descriptor descriptor = {.type = type};
    int count = 0;
    for (int i = 0; i < SIM_COUNT(rules); i++)
        if (rules[i].owner == type)
            descriptor.attributes[count++].name = rules[i].name;
    REQUIRE(count || type == CUDNN_BACKEND_ENGINE_DESCRIPTOR ||
                type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR ||
                type == CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
            CUDNN_STATUS_NOT_SUPPORTED, "descriptor type %d is not simulated", (int)type);
    *result = sim_allocate(sizeof descriptor);
    *(Descriptor *)*result = descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    sim_call = __func__;
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the descriptor is NULL");
    free(((Descriptor *)descriptor)->fusion);
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

const Attribute *descriptor_attribute(const Descriptor *descriptor,
                                      cudnnBackendAttributeName_t name)
{
    for (int i = 0; i < MAX_ATTRIBUTES; i++)
        if (descriptor->attributes[i].name == name)
            return &descriptor->attributes[i];
    sim_abort("descriptor type %d has no attribute %d", (int)descriptor->type, (int)name);
}

void descriptor_copy_fusion(Descriptor *descriptor, const Descriptor *source)
{
    if (!source->fusion)
        return;
    free(descriptor->fusion);
    descriptor->fusion = sim_allocate(sizeof(Fusion));
    *descriptor->fusion = *source->fusion;
}

/* A graph takes any operation. */
static cudnnBackendDescriptorType_t family(cudnnBackendDescriptorType_t type)
{
    switch (type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
        return CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
    default:
        return type;
    }
}

cudnnStatus_t descriptor_check(const Descriptor *descriptor, cudnnBackendDescriptorType_t type)
{
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "a descriptor is NULL");
    REQUIRE(family(descriptor->type) == type, CUDNN_STATUS_BAD_PARAM,
            "a descriptor has type %d, not %d", (int)descriptor->type, (int)type);
    REQUIRE(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
            "a descriptor of type %d is not finalized", (int)type);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t store_operation(Descriptor *graph, const Meaning *operation, int64_t i)
{
    if (i == 0) {
        free(graph->fusion);
        graph->fusion = operation->settings.kind == CONVOLVE ? NULL : sim_allocate(sizeof(Fusion));
    }
    REQUIRE(i == 0 || (graph->fusion && operation->settings.kind != CONVOLVE),
            CUDNN_STATUS_NOT_SUPPORTED, "fused convolutions are not simulated");
    return graph->fusion ? fusion_add(graph->fusion, operation->settings, operation->operands)
                         : CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t store(Descriptor *descriptor, Attribute *attribute, const Rule *rule,
                           cudnnBackendAttributeType_t type, const void *elements, int64_t i)
{
    switch (type) {
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: {
        const Descriptor *child = ((const Descriptor *const *)elements)[i];
        TRY(descriptor_check(child, rule->child));
        attribute->meaning = child->meaning;
        descriptor_copy_fusion(descriptor, child);
        if (rule->name == CUDNN_ATTR_OPERATIONGRAPH_OPS)
            return store_operation(descriptor, &child->meaning, i);
        break;
    }
    case CUDNN_TYPE_HANDLE:
        attribute->meaning.handle = *(const cudnnHandle_t *)elements;
        REQUIRE(attribute->meaning.handle, CUDNN_STATUS_BAD_PARAM, "the handle is NULL");
        break;
    case CUDNN_TYPE_FLOAT:
        attribute->real = *(const float *)elements;
        break;
    case CUDNN_TYPE_DOUBLE:
        attribute->real = (float)*(const double *)elements;
        break;
    case CUDNN_TYPE_BOOLEAN:
        attribute->numbers[i] = *(const char *)elements != 0;
        break;
    case CUDNN_TYPE_INT64:
        attribute->numbers[i] = ((const int64_t *)elements)[i];
        break;
    case CUDNN_TYPE_VOID_PTR:
        attribute->numbers[i] = (intptr_t)((void *const *)elements)[i];
        break;
    default:
        attribute->numbers[i] = ((const int *)elements)[i];
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t object,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements)
{
    sim_call = __func__;
    Descriptor *descriptor = object;
    REQUIRE(descriptor && elements, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "an argument is NULL");
    REQUIRE(!descriptor->finalized, CUDNN_STATUS_BAD_PARAM, "the descriptor is already finalized");
    const Rule *rule = NULL;
    for (int i = 0; i < SIM_COUNT(rules); i++)
        if (rules[i].owner == descriptor->type && rules[i].name == name)
            rule = &rules[i];
    REQUIRE(rule, CUDNN_STATUS_BAD_PARAM,
            "attribute %d does not belong to descriptor type %d, or is not simulated", (int)name,
            (int)descriptor->type);
    REQUIRE(type == rule->type || (type == CUDNN_TYPE_DOUBLE && rule->type == CUDNN_TYPE_FLOAT),
            CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "%s has type %d, not %d", rule->label,
            (int)rule->type, (int)type);
    REQUIRE(count > 0 && count <= rule->most, CUDNN_STATUS_BAD_PARAM,
            "%s takes at most %d elements, not %ld", rule->label, rule->most, count);
    Attribute *attribute = (Attribute *)descriptor_attribute(descriptor, name);
    for (int64_t i = 0; i < count; i++)
        TRY(store(descriptor, attribute, rule, type, elements, i));
    attribute->count = count;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t object)
{
    sim_call = __func__;
    if (sim_injected(sim_current_gpu()))
        return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    Descriptor *descriptor = object;
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the descriptor is NULL");
    REQUIRE(!descriptor->finalized, CUDNN_STATUS_BAD_PARAM, "the descriptor is already finalized");
    for (int i = 0; i < SIM_COUNT(rules); i++)
        if (rules[i].owner == descriptor->type && rules[i].required)
            REQUIRE(descriptor_attribute(descriptor, rules[i].name)->count, CUDNN_STATUS_BAD_PARAM,
                    "%s has not been set", rules[i].label);
    TRY(descriptor_interpret(descriptor));
    descriptor->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}
