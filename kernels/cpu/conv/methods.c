/* Which method a convolution takes, from its shapes alone. */
#include "kernels/cpu/conv/methods.h"

#include "kernels/cpu/ops/composed.h"
#include "kernels/norm_conv.h"

enum {
    /* With fewer channels, the transforms cost what the GEMMs save. */
    MIN_WINOGRAD_CHANNELS = 16,
    /* With fewer output pixels in the micro-batch, the weight's transform does. */
    MIN_WINOGRAD_PIXELS = 64,
};

static bool suits_winograd(const Convolution *conv)
{
    const Window *window = &conv->window;
    int32_t size = window->size[0] == 5 ? 5 : 3;
    for (int i = 0; i < 2; i++)
        if (window->size[i] != size || window->stride[i] != 1 || conv->dilation[i] != 1 ||
            window->padding[i] >= size)
            return false;
    const Image *x = &conv->x;
    const Image *y = &conv->y;
    /* In an image no larger than a tile, most of the multiplications saved are by padding. */
    return conv->groups == 1 && smaller(y->height, y->width) > 2 &&
           smaller(x->channels, y->channels) >= MIN_WINOGRAD_CHANNELS &&
           y->samples * y->height * y->width >= MIN_WINOGRAD_PIXELS;
}

static bool has_narrow_groups(const Convolution *conv)
{
    int64_t channels = conv->x.channels;
    return conv->y.channels == channels && channels % LINE_FLOATS == 0 &&
           (channels == 4 * conv->groups || channels == 8 * conv->groups);
}

void CPU_KERNEL(conv)(const Call *call, CpuLaunch *launch)
{
    const Convolution conv = convolution_of(call);
    bool is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    /* In all three calls, these two tensors have the channels of x and y, in either order. */
    Shape other = is_wgrad ? call->in[1].shape : call->out[0].shape;
    CpuKernel *method;
    if (conv_is_depthwise(call->parameters, call->in[0].shape, other))
        method = CPU_KERNEL(depthwise);
    else if (suits_winograd(&conv))
        method = is_wgrad ? CPU_KERNEL(winograd_weight_gradient) : CPU_KERNEL(winograd);
    else if (has_narrow_groups(&conv))
        method = is_wgrad ? CPU_KERNEL(narrow_groups_weight_gradient) : CPU_KERNEL(narrow_groups);
    else
        method = is_wgrad ? CPU_KERNEL(patches_weight_gradient) : CPU_KERNEL(patches);
    method(call, launch);
}

void CPU_KERNEL(conv_input_gradient)(const Call *call, CpuLaunch *launch)
{
    if (call->in[2].shape.rank)
        CPU_KERNEL(composed_conv_input_gradient)(call, launch);
    else
        CPU_KERNEL(conv)(call, launch);
}

void CPU_KERNEL(conv_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(conv)(call, launch);
}
