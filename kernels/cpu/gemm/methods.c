/* Which method a convolution or GEMM takes, from its shapes alone. NULL is oneDNN. */
#include "kernels/cpu/gemm/methods.h"

enum {
    /* With fewer channels, the transforms cost what the GEMMs save. */
    MIN_WINOGRAD_CHANNELS = 16,
    /* With fewer output pixels in the micro-batch, the weight's transform does. */
    MIN_WINOGRAD_PIXELS = 64,
    /* The rows go across the lanes, so they must also fill half a vector. */
    MAX_SKINNY_ROWS = 32,
    /* In rows and in columns. With fewer, each packed element is used too few times. */
    MIN_PACKED_SIZE = 16,
};

static bool suits_winograd(const Convolution *conv)
{
    const Window *window = &conv->window;
    int32_t size = window->size[0] == 5 ? 5 : 3;
    for (int i = 0; i < 2; i++)
        if (window->size[i] != size || window->stride[i] != 1 || window->padding[i] >= size)
            return false;
    const Image *x = &conv->x;
    const Image *y = &conv->y;
    /* In an image no larger than a tile, most of the multiplications saved are by padding. */
    return conv->groups == 1 && smaller(y->height, y->width) > 2 &&
           smaller(x->channels, y->channels) >= MIN_WINOGRAD_CHANNELS &&
           y->samples * y->height * y->width >= MIN_WINOGRAD_PIXELS;
}

/* Its offsets have 32 bits. No copy of x or dy is larger than this. */
static bool suits_patches(const Convolution *conv)
{
    const Window *window = &conv->window;
    double words = 2 * (double)conv->x.samples * (double)larger(conv->x.channels, conv->y.channels);
    for (int i = 0; i < 2; i++)
        words *= (double)(i ? conv->x.width : conv->x.height) + 2.0 * window->padding[i] +
                 window->size[i];
    return conv->groups == 1 && words <= INT32_MAX;
}

static bool is_depthwise(const Convolution *conv)
{
    return conv->groups > 1 && conv->groups == conv->x.channels && conv->groups == conv->y.channels;
}

static const CpuKernel *choose_conv(const Call *call)
{
    Convolution conv = convolution_of(call);
    bool is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    if (suits_winograd(&conv))
        return is_wgrad ? &PER_ISA(cpu_winograd_weight_gradient_kernel)
                        : &PER_ISA(cpu_winograd_kernel);
    if (suits_patches(&conv))
        return is_wgrad ? &PER_ISA(cpu_patches_weight_gradient_kernel)
                        : &PER_ISA(cpu_patches_kernel);
    if (is_depthwise(&conv))
        return &PER_ISA(cpu_depthwise_kernel);
    return NULL;
}

static const CpuKernel *choose_matmul(const Call *call)
{
    const MatmulParameters *parameters = call->parameters;
    int64_t rows = shape_rows(call->out[0].shape);
    if (parameters->transpose_b && rows >= LANES / 2 && rows <= MAX_SKINNY_ROWS)
        return &PER_ISA(cpu_skinny_kernel);
    if (LANES >= 8 && smaller(rows, shape_columns(call->out[0].shape)) >= MIN_PACKED_SIZE)
        return &PER_ISA(cpu_packed_kernel);
    return NULL;
}

CPU_KERNEL(conv) = {.choose = choose_conv};
CPU_KERNEL(conv_input_gradient) = {.choose = choose_conv};
CPU_KERNEL(conv_weight_gradient) = {.choose = choose_conv};
CPU_KERNEL(matmul) = {.choose = choose_matmul};
