/* A convolution and its input gradient as one kind of loop.
 *
 * With a stride of s, the input gradient splits into s phases along each axis. Every s-th pixel of
 * dx is then a convolution of dy, at stride 1, with every s-th tap of the filter turned round, so
 * nothing is multiplied by the zeros between the strides. The other two calls have one phase. */
#pragma once

#include "kernels/cpu/convolution.h"

/* Positions first, first + step and so on. */
typedef struct Steps {
    int64_t first, step;
} Steps;

/* Output i, which lies at out(i), is the sum over j of the input at in(i) + j times the filter at
 * tap(j). Inputs outside the image are zeros. There may be no taps. */
typedef struct Axis {
    int64_t outputs, taps;
    Steps out, in, tap;
} Axis;

typedef struct Sweep {
    Image in, out; /* x and y, or dy and dx for the input gradient */
    void *w;
    Window window;
    bool turned; /* for the input gradient */
    bool bf16;
} Sweep;

static inline int64_t step_at(Steps steps, int64_t index)
{
    return steps.first + index * steps.step;
}

static inline Sweep sweep_of(const Call *call)
{
    Convolution conv = convolution_of(call);
    bool turned = call->kernel == KERNEL_CONV_INPUT_GRADIENT;
    return (Sweep){
        turned ? conv.y : conv.x,           turned ? conv.x : conv.y, conv.w, conv.window, turned,
        call->in[0].shape.type == TYPE_BF16};
}

/* `axis` is 0 for the height and 1 for the width. */
static inline int64_t sweep_phases(const Sweep *sweep, int axis)
{
    return sweep->turned
               ? smaller(sweep->window.stride[axis], axis ? sweep->out.width : sweep->out.height)
               : 1;
}

static inline Axis sweep_axis(const Sweep *sweep, int axis, int64_t phase)
{
    int64_t length = axis ? sweep->out.width : sweep->out.height;
    int64_t size = sweep->window.size[axis];
    int64_t stride = sweep->window.stride[axis];
    int64_t padding = sweep->window.padding[axis];
    if (!sweep->turned)
        return (Axis){length, size, .out = {0, 1}, .in = {-padding, stride}, .tap = {0, 1}};
    int64_t lowest = (phase + padding) % stride;
    int64_t taps = divide_up(size - lowest, stride);
    return (Axis){divide_up(length - phase, stride), taps, .out = {phase, stride},
                  .in = {(phase + padding) / stride - (taps - 1), 1},
                  .tap = {lowest + (taps - 1) * stride, -stride}};
}
