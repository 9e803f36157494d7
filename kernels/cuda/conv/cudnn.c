#include "kernels/cuda/conv/cudnn.h"

#include "kernels/cuda/conv/conv.h"

/* A call's two inputs and its output. */
enum { TENSORS = 3 };
static const int64_t tensor_ids[TENSORS] = {1, 2, 3};

/* cuDNN's attribute names for fprop, dgrad or wgrad. */
typedef struct CudnnDirection {
    EngineKind kind;
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[TENSORS];
    cudnnBackendAttributeName_t convolution;
    cudnnBackendAttributeName_t alpha;
    cudnnBackendAttributeName_t beta;
} CudnnDirection;

#define PART(name) CUDNN_ATTR_OPERATION_CONVOLUTION_##name

static const CudnnDirection directions[] = {
    [KERNEL_CONV] = {ENGINE_FPROP,
                     CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                     {PART(FORWARD_X), PART(FORWARD_W), PART(FORWARD_Y)},
                     PART(FORWARD_CONV_DESC),
                     PART(FORWARD_ALPHA),
                     PART(FORWARD_BETA)},
    [KERNEL_CONV_INPUT_GRADIENT] = {ENGINE_DGRAD,
                                    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                    {PART(BWD_DATA_DY), PART(BWD_DATA_W), PART(BWD_DATA_DX)},
                                    PART(BWD_DATA_CONV_DESC),
                                    PART(BWD_DATA_ALPHA),
                                    PART(BWD_DATA_BETA)},
    [KERNEL_CONV_WEIGHT_GRADIENT] = {ENGINE_WGRAD,
                                     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                     {PART(BWD_FILTER_DY), PART(BWD_FILTER_X), PART(BWD_FILTER_DW)},
                                     PART(BWD_FILTER_CONV_DESC),
                                     PART(BWD_FILTER_ALPHA),
                                     PART(BWD_FILTER_BETA)},
};

/* cuDNN lists dimensions as NCHW whatever the layout; the strides say NHWC. Weights are described
 * the same way, and their channel count implies the groups. */
static bool describe_tensor(Descriptor *tensor, Descriptors *owner, Shape shape, int64_t id,
                            Error *err)
{
    const int64_t *d = shape.dims;
    const Layout layout = {
        .type = dnn_type(shape.type),
        .dims = {d[0], d[3], d[1], d[2]},
        .strides = {d[1] * d[2] * d[3], 1, d[2] * d[3], d[3]},
    };
    return descriptor_of_tensor(tensor, owner, &layout, STORAGE_DEVICE, id, err);
}

static bool describe_window(Descriptor *convolution, Descriptors *owner, const ConvParameters *conv,
                            Error *err)
{
    const Window window = conv->window;
    const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t axes = 2;
    const int64_t padding[] = {window.padding[0], window.padding[1]};
    const int64_t strides[] = {window.stride[0], window.stride[1]};
    const int64_t dilations[] = {conv_dilation(conv, 0), conv_dilation(conv, 1)};
    const Attribute attributes[] = {
        {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes},
        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes, padding},
        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes, padding},
        {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes, dilations},
        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes, strides},
    };
    return descriptor_build(convolution, owner, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, attributes,
                            COUNT_OF(attributes), err);
}

bool conv_plan(EnginePlan *plan, Descriptors *owner, const Call *call, const EngineTarget *target,
               Error *err)
{
    const ConvParameters *parameters = call->parameters;
    const Shape shapes[TENSORS] = {call->in[0].shape, call->in[1].shape, call->out[0].shape};
    Descriptor tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        if (!describe_tensor(&tensors[i], owner, shapes[i], tensor_ids[i], err))
            return false;
    Descriptor convolution;
    if (!describe_window(&convolution, owner, parameters, err))
        return false;

    const CudnnDirection *direction = &directions[call->kernel];
    const float alpha = 1;
    const float beta = call->in[2].shape.rank ? 1 : 0;
    const Attribute attributes[] = {
        {direction->tensors[0], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[0]},
        {direction->tensors[1], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[1]},
        {direction->tensors[2], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[2]},
        {direction->convolution, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &convolution},
        {direction->alpha, CUDNN_TYPE_FLOAT, 1, &alpha},
        {direction->beta, CUDNN_TYPE_FLOAT, 1, &beta},
    };
    /* The convolution stays alone in its graph. Fused with BatchNorm's statistics, it would use
     * float atomics, and no numerical note says so. */
    Descriptor operation;
    EngineRequest request = {direction->kind,
                             &operation,
                             1,
                             arithmetic_of(shapes[0].type, call->tf32),
                             CONV_WORKSPACE_LIMIT,
                             .adds_to_output = beta != 0};
    return descriptor_build(&operation, owner, direction->type, attributes, COUNT_OF(attributes),
                            err) &&
           engine_choose(plan, owner, &request, target, err);
}

typedef struct CudnnConvolution {
    Descriptors descriptors;
    EnginePlan plan;
} CudnnConvolution;

static bool convolution_prepare(void *state, Gpu *gpu, const Call *call, Error *err)
{
    CudnnConvolution *convolution = state;
    EngineTarget target = gpu_engine_target(gpu);
    if (!conv_plan(&convolution->plan, &convolution->descriptors, call, &target, err))
        return false;
    gpu_record_engine(gpu, &convolution->plan.choice);
    return true;
}

static void convolution_release(void *state)
{
    descriptors_free(&((CudnnConvolution *)state)->descriptors);
}

static const PlanKind convolution_kind = {
    .state_bytes = sizeof(CudnnConvolution),
    .parameter_bytes = sizeof(ConvParameters),
    .prepare = convolution_prepare,
    .release = convolution_release,
};

bool conv_by_cudnn(LaunchContext *context, const Call *call, Error *err)
{
    const CudnnConvolution *convolution = launch_plan(context, &convolution_kind, call, err);
    if (!convolution)
        return false;
    /* With beta = 1, cuDNN adds to what the result holds. */
    Call copy = {KERNEL_CAST, .in = {call->in[2]}, .out = {call->out[0]}};
    if (call->in[2].data && call->in[2].data != call->out[0].data &&
        !cuda_cast_kernel(context, &copy, err))
        return false;
    void *workspace = launch_scratch(context, convolution->plan.workspace_bytes);
    const void *addresses[TENSORS] = {call->in[0].data, call->in[1].data, call->out[0].data};
    return context->dry_run || engine_run(&convolution->plan, context->gpu->stream->dnn, tensor_ids,
                                          addresses, TENSORS, workspace, err);
}
