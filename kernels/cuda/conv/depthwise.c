/* cuDNN's depthwise kernels are slower, above all for dx, and it compiles each shape at start-up.
 */
#include "kernels/cuda/conv/depthwise.h"

#include "kernels/cuda/conv/conv.h"
#include "kernels/cuda/ops/general.h"
#include "kernels/norm_conv.h"

#include <stdio.h>

typedef struct DepthwiseWindow {
    int32_t size;
    int32_t stride;
    Plane conv, dgrad, wgrad; /* the patches */
} DepthwiseWindow;

#define WINDOW(size, stride, fh, fw, dh, dw, wh, ww) {size, stride, {fh, fw}, {dh, dw}, {wh, ww}},
static const DepthwiseWindow windows[] = {DEPTHWISE_WINDOWS(WINDOW)};

static bool axis_matches(const DepthwiseWindow *window, const ConvParameters *conv, int axis)
{
    return conv->window.size[axis] == window->size && conv->window.stride[axis] == window->stride &&
           conv_dilation(conv, axis) == 1;
}

static const DepthwiseWindow *find_window(const ConvParameters *conv)
{
    for (int i = 0; i < COUNT_OF(windows); i++)
        if (axis_matches(&windows[i], conv, 0) && axis_matches(&windows[i], conv, 1))
            return &windows[i];
    return NULL;
}

bool depthwise_takes(const Call *call)
{
    const ConvParameters *conv = call->parameters;
    ConvTensors tensors = conv_tensors(call);
    bool has_addend = call->in[2].shape.rank;
    return conv_is_depthwise(conv, tensors.x.shape, tensors.y.shape) && !has_addend &&
           conv->groups * type_bytes(tensors.x.shape.type) % DEPTHWISE_BYTES == 0 &&
           find_window(conv);
}

/* Those of dx start where a window does, which may be in the padding. */
static Plane count_patches(const DepthwiseArguments *a, const DepthwiseWindow *window,
                           KernelId kernel)
{
    Plane covered = a->output;
    Plane patch = kernel == KERNEL_CONV ? window->conv : window->wgrad;
    if (kernel == KERNEL_CONV_INPUT_GRADIENT) {
        covered = (Plane){a->input.height + a->padding[0] % window->stride,
                          a->input.width + a->padding[1] % window->stride};
        patch = window->dgrad;
    }
    return (Plane){divide_up(covered.height, patch.height), divide_up(covered.width, patch.width)};
}

/* The second stage of dw is that of any sum. */
static bool total_dw(LaunchContext *context, const DepthwiseArguments *a, Shape w, Error *err)
{
    SumAxisArguments total = {
        .y = {a->w, w.type},
        .partials = a->partials,
        .tiling = {.groups = 1, .channels = shape_elements(w), .slices = a->tiling.slices},
        .divisor = 1,
    };
    return launch_kernel(context, "sum_axis_total_kernel", blocks_for_warps(shape_elements(w)),
                         &total, err);
}

bool conv_by_depthwise(LaunchContext *context, const Call *call, Error *err)
{
    const ConvParameters *conv = call->parameters;
    const DepthwiseWindow *window = find_window(conv);
    ConvTensors tensors = conv_tensors(call);
    Shape x = tensors.x.shape;
    DepthwiseArguments a = {
        .x = tensors.x.data,
        .w = tensors.w.data,
        .y = tensors.y.data,
        .input = plane_of(x),
        .output = plane_of(tensors.y.shape),
        .padding = {conv->window.padding[0], conv->window.padding[1]},
    };
    a.patches = count_patches(&a, window, call->kernel);
    a.tiling = tiling_choose_heavy(context->gpu->processors, DEPTHWISE_BLOCKS_PER_SM(window->size),
                                   x.dims[0] * a.patches.height * a.patches.width, conv->groups,
                                   (VectorFormat){x.type, DEPTHWISE_BYTES / type_bytes(x.type)});
    bool is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    if (is_wgrad)
        a.partials =
            launch_scratch(context, tiling_partial_bytes(a.tiling, window->size * window->size));
    char name[48];
    snprintf(name, sizeof name, "depthwise_%d_%d_%s", window->size, window->stride,
             kernel_name(call->kernel));
    return launch_tiles(context, name, a.tiling, &a, err) &&
           (!is_wgrad || total_dw(context, &a, tensors.w.shape, err));
}
