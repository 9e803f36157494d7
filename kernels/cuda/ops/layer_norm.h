/* The arguments of layer_norm.cu. A plain layer norm is a residual norm without the residual. */
#pragma once

#include "base/batch.h"
#include "kernels/cuda/common/teams.h"
#include "kernels/kernels.h"

/* With a threshold of 0, nothing else is read. */
typedef struct RowDropout {
    DropoutParameters parameters;
    const MicroBatchPlace *place;
    const uint32_t *token_indices;
} RowDropout;

/* Without a residual there is no z, bias or dropout, and x is normalized. */
typedef struct LayerNormArguments {
    void *y;
    void *z;
    float *moments;
    const void *x;
    const float *bias;
    const void *residual;
    const float *weight;
    const float *norm_bias;
    RowDropout dropout;
    float epsilon;
    Teams teams;
} LayerNormArguments;

/* How the gradient is cut. A thread keeps one pack of columns, so that their sums stay in its
 * registers. A crew of threads spans a row, or a strip of it if a block cannot, and takes every
 * `count`th row. */
typedef struct Crews {
    uint32_t threads; /* of each: a power of two, or whole warps */
    uint32_t in_block;
    uint32_t strips;
    uint32_t count; /* in a strip */
} Crews;

enum { SUM_FOR_WEIGHT, SUM_FOR_NORM_BIAS, SUM_FOR_BIAS, LAYER_NORM_SUMS };

/* Of a block that adds up the crews' sums. */
enum { TOTAL_COLUMNS = 8 };

/* dx, the bias's sum and dz may be absent. */
typedef struct LayerNormGradientArguments {
    void *dresidual;
    void *dx;
    float *sums[LAYER_NORM_SUMS];
    float *partials; /* [sums, crews, columns] */
    float *trends;   /* [rows, 2], only where there are several strips */
    const void *dy;
    const void *z;
    const void *dz;
    const float *moments;
    const float *weight;
    RowDropout dropout;
    float epsilon;
    Teams teams;
    Crews crews;
} LayerNormGradientArguments;
