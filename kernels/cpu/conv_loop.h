/* A convolution and its input gradient (dgrad) as one kind of loop.
 *
 * With a stride of s, the input gradient splits into s phases along each axis. Every s-th pixel of
 * dx is then a convolution of dy, at stride 1, with every s-th tap of the flipped weight, so
 * nothing is multiplied by the zeros between the strides. A dilation that shares a factor with the
 * stride leaves some phases more taps, and others none. The other two calls have one phase. */
#pragma once

#include "kernels/cpu/convolution.h"

/* Positions first, first + step and so on. */
typedef struct Steps {
    int64_t first, step;
} Steps;

/* Output i, which lies at out(i), is the sum over j of the input at in(i) + j * spacing times the
 * weight at tap(j). Inputs outside the image are zeros. There may be no taps. */
typedef struct ConvAxis {
    int64_t outputs, taps;
    Steps out, in, tap;
    int64_t spacing;
} ConvAxis;

/* From an output's first input to just past its last. */
static inline int64_t conv_axis_span(const ConvAxis *axis)
{
    return axis->taps ? (axis->taps - 1) * axis->spacing + 1 : 0;
}

typedef struct ConvLoop {
    Image in, out; /* x and y, or dy and dx for the input gradient */
    void *w;
    Window window;
    bool is_dgrad; /* for the input gradient */
    bool adds;     /* to what `out` holds */
    bool bf16;
    int64_t groups;
    int32_t dilation[2]; /* at least 1 */
} ConvLoop;

static inline int64_t step_at(Steps steps, int64_t index)
{
    return steps.first + index * steps.step;
}

static inline ConvLoop conv_loop_of(const Call *call)
{
    Convolution conv = convolution_of(call);
    bool is_dgrad = call->kernel == KERNEL_CONV_INPUT_GRADIENT;
    return (ConvLoop){is_dgrad ? conv.y : conv.x,
                      is_dgrad ? conv.x : conv.y,
                      conv.w,
                      conv.window,
                      is_dgrad,
                      is_dgrad && call->in[2].shape.rank,
                      call->in[0].shape.type == TYPE_BF16,
                      conv.groups,
                      {conv.dilation[0], conv.dilation[1]}};
}

/* `axis` is 0 for the height and 1 for the width. */
static inline int64_t conv_loop_phases(const ConvLoop *loop, int axis)
{
    return loop->is_dgrad
               ? smaller(loop->window.stride[axis], axis ? loop->out.width : loop->out.height)
               : 1;
}

static inline ConvAxis conv_loop_axis(const ConvLoop *loop, int axis, int64_t phase)
{
    int64_t length = axis ? loop->out.width : loop->out.height;
    int64_t size = loop->window.size[axis];
    int64_t stride = loop->window.stride[axis];
    int64_t padding = loop->window.padding[axis];
    int64_t dilation = loop->dilation[axis];
    if (!loop->is_dgrad)
        return (ConvAxis){length,        size,
                          .out = {0, 1}, .in = {-padding, stride},
                          .tap = {0, 1}, .spacing = dilation};
    /* Tap t reaches this phase if the stride divides phase + padding - t * dilation. */
    int64_t lowest = 0;
    while (lowest < size && (phase + padding - lowest * dilation) % stride)
        lowest++;
    int64_t period = 1;
    while (period < size && period * dilation % stride)
        period++;
    int64_t taps = divide_up(size - lowest, period);
    int64_t highest = lowest + (taps - 1) * period;
    int64_t first = taps ? (phase + padding - highest * dilation) / stride : 0;
    return (ConvAxis){divide_up(length - phase, stride),
                      taps,
                      .out = {phase, stride},
                      .in = {first, 1},
                      .tap = {highest, -period},
                      .spacing = taps > 1 ? period * dilation / stride : 1};
}
