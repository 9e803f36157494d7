/* The arguments of batch_norm.cu. */
#pragma once

#include "kernels/cuda/common/tiling.h"
#include "kernels/cuda/ops/pool.h"

#include <math.h>

/* What the forward and the backward kernels both read. */
typedef struct BatchNormInputs {
    const void *x;
    const float *moments; /* [groups, 2, channels / span] */
    const float *weight;
    const float *bias;
    const void *residual;
    BatchNormParameters parameters;
    uint32_t group_channels; /* consecutive channels that share their moments */
    Pooling pooling;         /* only where it pools */
    Tiling tiling;           /* of y */
} BatchNormInputs;

typedef struct BatchNormArguments {
    void *y;
    uint8_t *argmax;
    uint8_t *mask; /* a byte for each vector */
    BatchNormInputs in;
} BatchNormArguments;

/* The sums of dz, and of dz * (x - mean). */
enum { SUM_OF_GRADIENTS, SUM_OF_PRODUCTS, GRADIENT_SUMS };

typedef struct BatchNormGradientArguments {
    void *dx;
    float *dweight;
    float *dbias;
    void *dz;
    double *partials;
    float *corrections; /* [groups, GRADIENT_SUMS, channels] */
    const void *dy;
    const uint8_t *argmax;
    const uint8_t *mask; /* in place of the activation */
    BatchNormInputs in;
    Tiling input_tiling;
} BatchNormGradientArguments;

PORTABLE size_t corrections_bytes(Tiling tiling)
{
    return sizeof(float) * tiling.groups * GRADIENT_SUMS * tiling.channels;
}

PORTABLE size_t corrections_index(Tiling tiling, uint32_t group, int sum, uint32_t channel)
{
    return ((size_t)group * GRADIENT_SUMS + sum) * tiling.channels + channel;
}

/* From the means of weight * dz and of weight * dz * (x - mean) over all that shares the moments,
 * computes the two factors of dx = scale * dz - offset - (x - mean) * x_factor. `variance` includes
 * epsilon. */
PORTABLE void corrections_store(float *corrections, Tiling tiling, uint32_t group, uint32_t channel,
                                double gradients, double products, double variance)
{
    double std_dev = sqrt(variance);
    corrections[corrections_index(tiling, group, SUM_OF_GRADIENTS, channel)] =
        (float)(gradients / std_dev);
    corrections[corrections_index(tiling, group, SUM_OF_PRODUCTS, channel)] =
        (float)(products / (std_dev * variance));
}
