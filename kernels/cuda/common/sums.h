/* The arguments of sums.cu. Both stages of a sum take the same. */
#pragma once

#include "base/error.h"
#include "kernels/cuda/common/tiling.h"
#include "kernels/kernels.h"

typedef struct BiasGradientArguments {
    float *dbias;
    void *dx;
    double *partials;
    const void *dy;
    const void *at;
    const float *bias;
    Activation activation;
    uint32_t columns; /* of dbias; dy may have more */
    bool accumulate;  /* adds to what dbias holds */
    Tiling tiling;
} BiasGradientArguments;

struct LaunchContext;

/* Fills in the partials and the tiling, and queues both stages. */
bool bias_gradient_queue(struct LaunchContext *context, BiasGradientArguments *a, Shape dy,
                         Error *err);

enum { SUM_OF_VALUES, SUM_OF_SQUARES, MOMENT_SUMS };

typedef struct MomentsArguments {
    float *moments;
    float *statistics;
    double *partials;
    const void *x;
    Tiling tiling;
} MomentsArguments;
