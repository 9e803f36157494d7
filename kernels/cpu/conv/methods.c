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

/* Along an axis, a tile takes 9 multiplications for 4 outputs, or 8 for fewer. */
static double strided_multiplications(int64_t outputs)
{
    return (double)(9 * divide_up(outputs, 4) - (outputs % 4 != 0));
}

/* It saves less than at stride 1: too little to beat native bf16, or to afford ragged tiles. */
static bool suits_strided_winograd(const Convolution *conv, DataType type)
{
    const Image *y = &conv->y;
    return !(NATIVE_BF16 && type == TYPE_BF16) && conv->window.size[0] == 3 &&
           conv->window.padding[0] == 1 && conv->window.padding[1] == 1 &&
           strided_multiplications(y->height) * strided_multiplications(y->width) <=
               0.75 * 9 * (double)(y->height * y->width);
}

static bool suits_winograd(const Convolution *conv, DataType type)
{
    const Window *window = &conv->window;
    int32_t size = window->size[0] == 5 ? 5 : 3;
    int64_t stride = window->stride[0] == 2 && suits_strided_winograd(conv, type) ? 2 : 1;
    for (int i = 0; i < 2; i++)
        if (window->size[i] != size || window->stride[i] != stride || conv->dilation[i] != 1 ||
            window->padding[i] >= size)
            return false;
    const Image *x = &conv->x;
    const Image *y = &conv->y;
    /* In an image no larger than a tile, most of the multiplications saved are by padding. */
    return conv->groups == 1 && smaller(y->height, y->width) > 2 &&
           smaller(x->channels, y->channels) >= stride * MIN_WINOGRAD_CHANNELS &&
           y->samples * y->height * y->width >= stride * MIN_WINOGRAD_PIXELS;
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
    else if (suits_winograd(&conv, other.type))
        method = is_wgrad ? CPU_KERNEL(winograd_weight_gradient) : CPU_KERNEL(winograd);
    else if (has_narrow_groups(&conv))
        method = is_wgrad ? CPU_KERNEL(narrow_groups_weight_gradient) : CPU_KERNEL(narrow_groups);
    else
        method = is_wgrad ? CPU_KERNEL(patches_weight_gradient) : CPU_KERNEL(patches);
    method(call, launch);
}

CpuKernel CPU_KERNEL(cast);

/* The methods for one group add to dx in place. */
void CPU_KERNEL(conv_input_gradient)(const Call *call, CpuLaunch *launch)
{
    const Tensor addend = call->in[2], dx = call->out[0];
    if (addend.shape.rank && convolution_of(call).groups > 1) {
        CPU_KERNEL(composed_conv_input_gradient)(call, launch);
        return;
    }
    if (addend.shape.rank && addend.data != dx.data)
        CPU_KERNEL(cast)(&(Call){KERNEL_CAST, .in = {addend}, {dx}}, launch);
    CPU_KERNEL(conv)(call, launch);
}

void CPU_KERNEL(conv_weight_gradient)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(conv)(call, launch);
}
