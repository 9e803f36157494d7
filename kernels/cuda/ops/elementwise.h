/* The arguments of elementwise.cu. */
#pragma once

#include "base/batch.h"
#include "kernels/kernels.h"

/* A cast has no scale and no shift. */
typedef struct NormalizeArguments {
    void *y;
    const void *x;
    const float *scale;
    const float *shift;
    DataType type; /* of x */
    uint32_t count;
    uint32_t columns;
} NormalizeArguments;

/* Each row of y becomes `row`. */
typedef struct RepeatArguments {
    void *y;
    const float *row;
    uint32_t count;
    uint32_t columns;
} RepeatArguments;

enum { ACTIVATED_VECTORS = 2 }; /* for each thread */

/* y = f(x + other + bias), where either may be absent. */
typedef struct ActivationArguments {
    void *y;
    const void *x;
    const void *other;
    const float *bias;
    Activation activation;
    uint32_t count;
    uint32_t columns;
} ActivationArguments;

typedef struct ActivationGradientArguments {
    void *dx;
    const void *dy;
    const void *x;
    Activation activation;
    uint32_t count;
} ActivationGradientArguments;

/* The forward kernel has only y, the gate and up. */
typedef struct SwigluArguments {
    void *y;
    void *dgate;
    void *dup;
    const void *dy;
    const void *gate;
    const void *up;
    uint32_t count;
} SwigluArguments;

typedef struct DropoutArguments {
    void *y;
    const void *x;
    const MicroBatchHeader *place;
    const uint32_t *token_indices;
    DropoutParameters parameters;
    uint32_t samples;
    uint32_t sample_elements;
    uint32_t sample_draws;
} DropoutArguments;

enum { TRANSPOSE_TILE = 32 };

typedef struct TransposeArguments {
    void *y;
    const void *x;
    DataType type;
    uint32_t rows;
    uint32_t columns;
    uint32_t row_tiles;
    uint32_t column_tiles;
} TransposeArguments;
