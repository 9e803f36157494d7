/* A convolution as cuDNN's descriptors state it, and its arithmetic. */
#pragma once

#include "tests/simulator/libraries/view.h"

typedef enum Direction { FORWARD, DATA_GRADIENT, FILTER_GRADIENT } Direction;

/* In a gradient, each stands for that tensor or for its gradient. */
typedef enum Role { X, W, Y, ROLES } Role;

typedef struct Convolution {
    Direction direction;
    View views[ROLES]; /* {N, C, H, W}, or {K, C / groups, R, S} for a filter */
    int64_t stride[2], dilation[2], before[2], after[2];
    bool flipped; /* a true convolution, not a cross-correlation */
    float alpha, beta;
} Convolution;

typedef struct ConvolutionTask {
    Convolution convolution;
    Span spans[ROLES];
    Span workspace;
    int input_bits;
    int partial_bits; /* of the sums, after each tap */
    bool jitters;     /* the last bit of a result differs from run to run */
} ConvolutionTask;

Role convolution_output(const Convolution *convolution);
bool convolution_run(void *task);
