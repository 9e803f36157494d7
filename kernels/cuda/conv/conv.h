/* The ways to compute a convolution or one of its two gradients. Only the shapes choose one. */
#pragma once

#include "kernels/cuda/runtime/launch_context.h"

/* A call's tensors by their roles, whichever of them it computes. */
typedef struct ConvTensors {
    Tensor x;
    Tensor w;
    Tensor y;
} ConvTensors;

ConvTensors conv_tensors(const Call *call);

typedef enum ConvMethod {
    CONV_MATMUL,    /* for a window of one cell */
    CONV_DEPTHWISE, /* our own kernels, for the usual windows */
    CONV_IM2COL,    /* for an image's few channels, which tensor cores cannot read as they are */
    CONV_CUDNN,
} ConvMethod;

ConvMethod conv_method(const Call *call);

bool depthwise_takes(const Call *call);
bool im2col_takes(const Call *call);

/* The convolution that is left once x is unfolded. Of its tensors, only y has an address. */
Call im2col_remainder(ConvParameters *parameters, const Call *call);

CudaKernel conv_by_depthwise, conv_by_im2col, conv_by_cudnn;
