/* Depthwise convolutions, for any window and stride. Each SIMD lane is a channel.
 *
 * The work is cut into bands of rows, and a band into vectors of channels. Such a tile of the
 * input a or of the gradient g (see norm_conv.h) is loaded into a zero-padded plane in L1, so no
 * loop tests for an edge. One loop over g computes both gradients: the tap that carries a value of
 * g to a pixel of dx also multiplies it with that pixel of a, for dw. */
#pragma once

#include "kernels/cpu/conv/fused.h"

/* The general loop computes this many outputs, or cells of the gradient, at once. It divides the
 * widths of most images of ImageNet's models, and leaves room in 16 registers. A line's last block
 * may read past its end. */
enum { DEPTHWISE_BLOCK = 7 };

/* One stride phase (see conv_loop.h) of one tile. */
typedef struct DepthwisePhase {
    int64_t pixel, channel;   /* of its first output */
    int64_t lines, outputs;   /* in each line */
    int64_t line_step, step;  /* from output to output, in pixels */
    const Vector *in;         /* under the first tap of the first output */
    int64_t pitch, spacing;   /* from row to row of the window, and from tap to tap, in the plane */
    int64_t in_line, in_step; /* from output to output, in the plane */
    int64_t rows, taps;       /* in each row of the window */
    Vector *weight, *gradient; /* at the first tap */
    int64_t row_step, tap_step;
    /* Scratch for the general loop, in whole blocks: a line of sums and one of a, and each cell's
     * offset in the plane and gradient. */
    Vector *sums, *a;
    int64_t *offsets;
    Vector *recent;
    Vector *unnormed; /* if y has a norm: takes the outputs in its place */
    /* The hardware prefetcher cannot follow our order. So for each output, one vector of the next
     * band is prefetched from the tensors of that size, from this element on. */
    int64_t ahead;
} DepthwisePhase;

#define depthwise_forward PER_ISA(depthwise_forward)
#define depthwise_backward PER_ISA(depthwise_backward)

void depthwise_forward(FusedNorms *fused, const DepthwisePhase *phase);
void depthwise_backward(FusedNorms *fused, const DepthwisePhase *phase);

/* The work (see fused.h) of this many outputs. */
static inline int64_t depthwise_work(int64_t outputs, int64_t taps)
{
    return outputs * taps / 4;
}
