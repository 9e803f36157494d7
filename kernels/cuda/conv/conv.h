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

/* For a window of one cell. cuDNN may pass these on to cuBLASLt too, but then lets it add up the
 * parts of a split sum in 16 bits, with no note that says so. */
CudaKernel conv_by_matmul;

/* Our own kernels, for the usual depthwise windows (depthwise.c). */
bool depthwise_takes(const Call *call);
CudaKernel conv_by_depthwise;

/* For an image of a few channels, which tensor cores cannot read as it is (im2col.c). */
bool im2col_takes(const Call *call);
CudaKernel conv_by_im2col;

/* For any call (cudnn.c). */
CudaKernel conv_by_cudnn;
