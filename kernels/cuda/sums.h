/* The arguments of sums.cu. Both stages of a sum take the same. */
#pragma once

#include "kernels/cuda/tiling.h"
#include "kernels/kernels.h"

typedef struct BiasGradientArguments {
    float *dbias;
    void *dx;
    double *partials;
    const void *dy;
    const void *y;
    Activation activation;
    Tiling tiling;
} BiasGradientArguments;

enum { SUM_OF_VALUES, SUM_OF_SQUARES, MOMENT_SUMS };

typedef struct MomentsArguments {
    float *moments;
    float *statistics;
    double *partials;
    const void *x;
    Tiling tiling;
} MomentsArguments;
