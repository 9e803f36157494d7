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

ConvMethod conv_method(const Call *call)
{
    if (conv_is_pointwise(call->parameters))
        return CONV_MATMUL;
    if (depthwise_takes(call))
        return CONV_DEPTHWISE;
    return im2col_takes(call) ? CONV_IM2COL : CONV_CUDNN;
}

/* y = x w', dx = dy w + addend, and dw = dy' x. cuDNN may pass these on to cuBLASLt too, but then
 * lets it add up the parts of a split sum in 16 bits, with no note that says so. */
static bool conv_by_matmul(LaunchContext *context, const Call *call, Error *err)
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
    static CudaKernel *const methods[] = {[CONV_MATMUL] = conv_by_matmul,
                                          [CONV_DEPTHWISE] = conv_by_depthwise,
                                          [CONV_IM2COL] = conv_by_im2col,
                                          [CONV_CUDNN] = conv_by_cudnn};
    return methods[conv_method(call)](context, call, err);
}

CUDA_KERNEL_ALIAS(conv_input_gradient, cuda_conv_kernel);
CUDA_KERNEL_ALIAS(conv_weight_gradient, cuda_conv_kernel);
