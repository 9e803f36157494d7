#include "tests/simulator/faults/sketch.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* the attributes for handles */

typedef cudnnBackendDescriptor_t Descriptor;

typedef struct Setting {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* 0 leaves it out */
    const void *values;
} Setting;

#define SET(name, type, count, values)                      \
    {                                                       \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values \
    }
#define LINK(name, descriptor) SET(name, BACKEND_DESCRIPTOR, 1, &(descriptor))
#define OPERAND(name, tensor) \
    SET(OPERATION_##name, BACKEND_DESCRIPTOR, (tensor) != 0, &sketch->descriptors[tensor])
#define BUILD(type, ...) \
    build(CUDNN_BACKEND_##type##_DESCRIPTOR, (Setting[]){__VA_ARGS__, {.count = -1}})
#define APPEND(type, ...) \
    (sketch->operations[SKETCH_ROOM - ++sketch->operation_count] = BUILD(type, __VA_ARGS__))

static const cudnnDataType_t fp32 = CUDNN_DATA_FLOAT;

static Descriptor build(cudnnBackendDescriptorType_t type, const Setting *settings)
{
    Descriptor descriptor;
    MUST(cudnnBackendCreateDescriptor(type, &descriptor));
    for (const Setting *s = settings; s->count >= 0; s++)
        if (s->count)
            MUST(cudnnBackendSetAttribute(descriptor, s->name, s->type, s->count, s->values));
    MUST(cudnnBackendFinalize(descriptor));
    return descriptor;
}

Tensor tensor_dense(cudnnDataType_t type, const int64_t sizes[4], void *data)
{
    Tensor tensor = {.type = type, .strides[3] = 1, .data = data};
    memcpy(tensor.sizes, sizes, sizeof tensor.sizes);
    for (int axis = 2; axis >= 0; axis--)
        tensor.strides[axis] = tensor.strides[axis + 1] * sizes[axis + 1];
    return tensor;
}

Tensor tensor_transposed(Tensor tensor)
{
    Tensor turned = tensor;
    for (int axis = 2; axis < 4; axis++) {
        turned.sizes[axis] = tensor.sizes[5 - axis];
        turned.strides[axis] = tensor.strides[5 - axis];
    }
    return turned;
}

int sketch_tensor(Sketch *sketch, Tensor tensor)
{
    int index = ++sketch->tensor_count;
    int64_t uid = tensor.uid ? tensor.uid : index;
    int64_t alignment = 16;
    bool is_virtual = !tensor.data;
    sketch->tensors[index] = tensor;
    sketch->descriptors[index] =
        BUILD(TENSOR, SET(TENSOR_DATA_TYPE, DATA_TYPE, 1, &tensor.type),
              SET(TENSOR_DIMENSIONS, INT64, 4, tensor.sizes),
              SET(TENSOR_STRIDES, INT64, 4, tensor.strides), SET(TENSOR_UNIQUE_ID, INT64, 1, &uid),
              SET(TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment),
              SET(TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual),
              SET(TENSOR_IS_BY_VALUE, BOOLEAN, 1, &tensor.by_value));
    if (tensor.data) {
        sketch->uids[sketch->bound_count] = uid;
        sketch->pointers[sketch->bound_count++] = tensor.data;
    }
    return index;
}

int sketch_scalar(Sketch *sketch, float value)
{
    float *place = &sketch->values[sketch->tensor_count];
    *place = value;
    return sketch_tensor(sketch, (Tensor){fp32, {1, 1, 1, 1}, {1, 1, 1, 1}, place, true, 0});
}

int sketch_like(Sketch *sketch, int model, cudnnDataType_t type)
{
    return sketch_tensor(sketch, tensor_dense(type, sketch->tensors[model].sizes, NULL));
}

static int append_pointwise(Sketch *sketch, int y, cudnnPointwiseMode_t mode, const int inputs[3],
                            int64_t axis)
{
    Descriptor settings = BUILD(POINTWISE, SET(POINTWISE_MODE, POINTWISE_MODE, 1, &mode),
                                SET(POINTWISE_MATH_PREC, DATA_TYPE, 1, &fp32),
                                SET(POINTWISE_AXIS, INT64, axis >= 0, &axis));
    APPEND(OPERATION_POINTWISE, LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, settings),
           OPERAND(POINTWISE_XDESC, inputs[0]), OPERAND(POINTWISE_BDESC, inputs[1]),
           OPERAND(POINTWISE_TDESC, inputs[2]), OPERAND(POINTWISE_YDESC, y));
    MUST(cudnnBackendDestroyDescriptor(settings));
    return y;
}

int sketch_pointwise(Sketch *sketch, int y, cudnnPointwiseMode_t mode, int x, int b, int t)
{
    return append_pointwise(sketch, y, mode, (int[]){x, b, t}, -1);
}

int sketch_map(Sketch *sketch, cudnnPointwiseMode_t mode, int x, int b)
{
    return sketch_pointwise(sketch, sketch_like(sketch, x, fp32), mode, x, b, 0);
}

int sketch_index(Sketch *sketch, int x, int64_t axis)
{
    return append_pointwise(sketch, sketch_like(sketch, x, CUDNN_DATA_INT32),
                            CUDNN_POINTWISE_GEN_INDEX, (int[3]){x}, axis);
}

int sketch_product(Sketch *sketch, int c, int a, int b, int m, int n, int k)
{
    Descriptor settings = BUILD(MATMUL, SET(MATMUL_COMP_TYPE, DATA_TYPE, 1, &fp32));
    APPEND(OPERATION_MATMUL, LINK(OPERATION_MATMUL_DESC, settings), OPERAND(MATMUL_ADESC, a),
           OPERAND(MATMUL_BDESC, b), OPERAND(MATMUL_CDESC, c),
           OPERAND(MATMUL_GEMM_M_OVERRIDE_DESC, m), OPERAND(MATMUL_GEMM_N_OVERRIDE_DESC, n),
           OPERAND(MATMUL_GEMM_K_OVERRIDE_DESC, k));
    return c;
}

int sketch_reduce(Sketch *sketch, int y, cudnnReduceTensorOp_t mode, int x)
{
    Descriptor settings =
        BUILD(REDUCTION, SET(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, 1, &mode),
              SET(REDUCTION_COMP_TYPE, DATA_TYPE, 1, &fp32));
    APPEND(OPERATION_REDUCTION, LINK(OPERATION_REDUCTION_DESC, settings),
           OPERAND(REDUCTION_XDESC, x), OPERAND(REDUCTION_YDESC, y));
    return y;
}

int sketch_transpose(Sketch *sketch, int x)
{
    Tensor turned = tensor_transposed(sketch->tensors[x]);
    turned.type = CUDNN_DATA_BFLOAT16;
    turned.data = NULL;
    int y = sketch_tensor(sketch, turned);
    APPEND(OPERATION_RESHAPE, OPERAND(RESHAPE_XDESC, x), OPERAND(RESHAPE_YDESC, y));
    return y;
}

int sketch_bernoulli(Sketch *sketch, int y, double probability, int seed, int offset)
{
    cudnnRngDistribution_t bernoulli = CUDNN_RNG_DISTRIBUTION_BERNOULLI;
    Descriptor settings = BUILD(RNG, SET(RNG_DISTRIBUTION, RNG_DISTRIBUTION, 1, &bernoulli),
                                SET(RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE, 1, &probability));
    APPEND(OPERATION_RNG, LINK(OPERATION_RNG_DESC, settings), OPERAND(RNG_YDESC, y),
           OPERAND(RNG_SEED, seed), OPERAND(RNG_OFFSET_DESC, offset));
    return y;
}

static Descriptor plan_graph(const Sketch *sketch, cudnnHandle_t handle)
{
    enum { CONFIGS = 8 };
    int operations = sketch->operation_count;
    cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    Descriptor graph = BUILD(OPERATIONGRAPH, SET(OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle),
                             SET(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, operations,
                                 &sketch->operations[SKETCH_ROOM - operations]));
    Descriptor heuristics = BUILD(ENGINEHEUR, LINK(ENGINEHEUR_OPERATION_GRAPH, graph),
                                  SET(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode));
    Descriptor configs[CONFIGS];
    for (int i = 0; i < CONFIGS; i++)
        MUST(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]));
    int64_t count;
    MUST(cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, CONFIGS, &count, configs));
    EXPECT(count, "no engine was offered\n");
    return BUILD(EXECUTION_PLAN, SET(EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle),
                 LINK(EXECUTION_PLAN_ENGINE_CONFIG, configs[count - 1]));
}

void sketch_run(Sketch *sketch, CUstream stream)
{
    cudnnHandle_t handle;
    MUST(cudnnCreate(&handle));
    MUST(cudnnSetStream(handle, stream));
    Descriptor plan = plan_graph(sketch, handle);
    int64_t bytes;
    MUST(cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                  1, NULL, &bytes));
    void *workspace = rig_allocate((size_t)(bytes - sketch->workspace_shortage));
    Descriptor pack =
        BUILD(VARIANT_PACK, SET(VARIANT_PACK_UNIQUE_IDS, INT64, sketch->bound_count, sketch->uids),
              SET(VARIANT_PACK_DATA_POINTERS, VOID_PTR, sketch->bound_count, sketch->pointers),
              SET(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace));
    MUST(cudnnBackendExecute(handle, plan, pack));
    /* Scalars must have been read by now. */
    memset(sketch->values, 0xff, sizeof sketch->values);
}
