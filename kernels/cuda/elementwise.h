/* The arguments of elementwise.cu. */
#pragma once

#include "base/batch.h"
#include "kernels/kernels.h"

typedef struct NormalizeArguments {
    float *y;
    const void *x;
    const float *scale;
    const float *shift;
    DataType type;
    uint32_t count;
    uint32_t columns;
    uint32_t width;
} NormalizeArguments;

/* y = f(x + other), where `other` may be absent, and repeats every `period` elements. */
typedef struct ActivationArguments {
    float *y;
    const float *x;
    const float *other;
    Activation activation;
    uint32_t count;
    uint32_t period;
    uint32_t width;
} ActivationArguments;

typedef struct ActivationGradientArguments {
    float *dx;
    const float *dy;
    const float *y;
    Activation activation;
    uint32_t count;
    uint32_t width;
} ActivationGradientArguments;

/* One call of the generator decides this many elements. */
enum { DRAW_ELEMENTS = 8 };

typedef struct DropoutArguments {
    float *y;
    const float *x;
    const ShardPlace *place;
    DropoutParameters parameters;
    uint32_t samples;
    uint32_t sample_elements;
    uint32_t sample_draws;
    uint32_t width;
} DropoutArguments;

enum { TRANSPOSE_TILE = 32 };

typedef struct TransposeArguments {
    float *y;
    const float *x;
    uint32_t rows;
    uint32_t columns;
    uint32_t row_tiles;
    uint32_t column_tiles;
} TransposeArguments;
