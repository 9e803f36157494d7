/* The arguments of layer_norm.cu. */
#pragma once

#include "kernels/cuda/teams.h"
#include "kernels/cuda/tiling.h"

typedef struct LayerNormArguments {
    void *y;
    float *moments;
    const void *x;
    const float *gain;
    const float *bias;
    float epsilon;
    Teams teams;
} LayerNormArguments;

enum { SUM_FOR_GAIN, SUM_FOR_BIAS, LAYER_NORM_SUMS };

typedef struct LayerNormGradientArguments {
    void *dx;
    float *dgain;
    float *dbias;
    double *partials;
    const void *dy;
    const void *x;
    const float *moments;
    const float *gain;
    float epsilon;
    Teams teams;
    Tiling tiling;
} LayerNormGradientArguments;
