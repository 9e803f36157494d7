/* The arguments of batch_norm.cu. */
#pragma once

#include "kernels/cuda/pool.h"
#include "kernels/cuda/tiling.h"

/* What both directions read. */
typedef struct BatchNormInputs {
    const float *x;
    const float *moments;
    const float *gain;
    const float *bias;
    const float *residual;
    BatchNormParameters parameters;
    Plane input; /* these two only where it pools */
    Plane output;
    Tiling tiling; /* of y */
} BatchNormInputs;

typedef struct BatchNormArguments {
    float *y;
    uint8_t *choice;
    BatchNormInputs in;
} BatchNormArguments;

/* Of dz, and of dz * (x - mean). */
enum { SUM_OF_GRADIENTS, SUM_OF_PRODUCTS, GRADIENT_SUMS };

typedef struct BatchNormGradientArguments {
    float *dx;
    float *dgain;
    float *dbias;
    float *dz;
    double *partials;
    float *corrections; /* [groups, GRADIENT_SUMS, channels] */
    const float *dy;
    const uint8_t *choice;
    BatchNormInputs in;
    Tiling input_tiling;
} BatchNormGradientArguments;
