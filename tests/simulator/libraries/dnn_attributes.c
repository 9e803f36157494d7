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
    HOLDS(OPERATIONGRAPH, OPERATIONGRAPH_OPS, OPERATION_CONVOLUTION_FORWARD),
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
                type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            CUDNN_STATUS_NOT_SUPPORTED, "descriptor type %d is not simulated", (int)type);
    *result = sim_allocate(sizeof descriptor);
    *(Descriptor *)*result = descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    sim_call = __func__;
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the descriptor is NULL");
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

/* A graph takes any of the three operations. */
static cudnnBackendDescriptorType_t family(cudnnBackendDescriptorType_t type)
{
    bool is_gradient = type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ||
                       type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
    return is_gradient ? CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR : type;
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

static cudnnStatus_t store(Attribute *attribute, const Rule *rule, cudnnBackendAttributeType_t type,
                           const void *elements, int64_t i)
{
    switch (type) {
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: {
        const Descriptor *child = *(const Descriptor *const *)elements;
        TRY(descriptor_check(child, rule->child));
        attribute->meaning = child->meaning;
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
        TRY(store(attribute, rule, type, elements, i));
    attribute->count = count;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t object)
{
    sim_call = __func__;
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
