/* Which method a convolution takes, from its shapes alone. */
#include "kernels/cpu/conv/methods.h"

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
        if (window->size[i] != size || window->stride[i] != 1 || window->padding[i] >= size)
            return false;
    const Image *x = &conv->x;
    const Image *y = &conv->y;
    /* In an image no larger than a tile, most of the multiplications saved are by padding. */
    return conv->groups == 1 && smaller(y->height, y->width) > 2 &&
           smaller(x->channels, y->channels) >= MIN_WINOGRAD_CHANNELS &&
           y->samples * y->height * y->width >= MIN_WINOGRAD_PIXELS;
}

static bool is_depthwise(const Convolution *conv)
{
    return conv->groups > 1 && conv->groups == conv->x.channels && conv->groups == conv->y.channels;
}

void CPU_KERNEL(conv)(const Call *call, CpuLaunch *launch)
{
    const Convolution conv = convolution_of(call);
    if (is_depthwise(&conv))
        CPU_KERNEL(depthwise)(call, launch);
    else if (suits_winograd(&conv))
        CPU_KERNEL(winograd)(call, launch);
    else
        CPU_KERNEL(patches)(call, launch);
}

/* A ConvLoop makes it a convolution too. */
void CPU_KERNEL(conv_input_gradient)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(conv)(call, launch);
}

void CPU_KERNEL(conv_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    const Convolution conv = convolution_of(call);
    if (is_depthwise(&conv))
        CPU_KERNEL(depthwise)(call, launch);
    else if (suits_winograd(&conv))
        CPU_KERNEL(winograd_weight_gradient)(call, launch);
    else
        CPU_KERNEL(patches_weight_gradient)(call, launch);
}
