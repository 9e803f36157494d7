/* Convolutions with one filter for each channel, for any window and stride. Each lane is a channel.
 *
 * The work is cut into bands of rows, and a band into vectors of channels. The piece of a or g is
 * loaded into a plane in the first cache, with zeros for the padding, so no loop tests for an edge.
 * Both gradients are one sweep over g: the tap that carries a value of g to a pixel of dx also
 * takes its product with that pixel of a. */
#pragma once

#include "kernels/cpu/conv/fused.h"

/* One phase (see sweep.h) of one piece. */
typedef struct DepthwisePhase {
    int64_t pixel, channel;    /* of its first output */
    int64_t lines, outputs;    /* in each line */
    int64_t line_step, step;   /* from output to output, in pixels */
    const Vector *in;          /* under the first tap of the first output */
    int64_t pitch;             /* from row to row of the plane */
    int64_t in_line, in_step;  /* from output to output, in the plane */
    int64_t rows, taps;        /* in each row of the window */
    Vector *filter, *gradient; /* at the first tap */
    int64_t row_step, tap_step;
    /* The processor does not foresee our order. So for each output, one vector of the next band is
     * fetched from the tensors of that size, from this element on. */
    int64_t ahead;
} DepthwisePhase;

#define depthwise_forward PER_ISA(depthwise_forward)
#define depthwise_backward PER_ISA(depthwise_backward)

void depthwise_forward(FusedNorms *fused, const DepthwisePhase *phase);
void depthwise_backward(FusedNorms *fused, const DepthwisePhase *phase);

/* The work (see joined.h) of so many outputs. */
static inline int64_t depthwise_work(int64_t outputs, int64_t taps)
{
    return outputs * taps / 4;
}
