#include "kernels/cuda/conv/conv.h"

#include "kernels/norm_conv.h"

ConvTensors conv_tensors(const Call *call)
{
    const Tensor *in = call->in;
    if (call->kernel == KERNEL_CONV)
        return (ConvTensors){.x = in[0], .w = in[1], .y = call->out[0]};
    if (call->kernel == KERNEL_CONV_INPUT_GRADIENT)
        return (ConvTensors){.x = call->out[0], .w = in[1], .y = in[0]};
    return (ConvTensors){.x = in[1], .w = call->out[0], .y = in[0]};
}

/* y = x w', dx = dy w + addend, and dw = dy' x. */
bool conv_by_matmul(LaunchContext *context, const Call *call, Error *err)
{
    Call matmul = *call;
    matmul.parameters = &(MatmulParameters){
        .transpose_a = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT,
        .transpose_b = call->kernel == KERNEL_CONV,
    };
    return cuda_matmul_kernel(context, &matmul, err);
}

bool cuda_conv_kernel(LaunchContext *context, const Call *call, Error *err)
{
    if (conv_is_pointwise(call->parameters))
        return conv_by_matmul(context, call, err);
    if (depthwise_takes(call))
        return conv_by_depthwise(context, call, err);
    if (im2col_takes(call))
        return conv_by_im2col(context, call, err);
    return conv_by_cudnn(context, call, err);
}

CUDA_KERNEL_ALIAS(conv_input_gradient, cuda_conv_kernel);
CUDA_KERNEL_ALIAS(conv_weight_gradient, cuda_conv_kernel);
