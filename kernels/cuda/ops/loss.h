/* The arguments of loss.cu. */
#pragma once

#include "kernels/cuda/common/row_mapping.h"
#include "kernels/kernels.h"

/* What every loss has. */
typedef struct LossArguments {
    float *metrics;
    float *dlogits;
    float *row_metrics; /* [METRIC_COUNT, rows] */
    const float *logits;
    const int32_t *labels;
    const int64_t *loss_scale_exponent;
    LossParameters parameters;
    RowMapping mapping;
} LossArguments;

typedef struct CrossEntropyArguments {
    LossArguments loss;
    const float *class_weights;
    const int32_t *labels_b;
    const float *lambdas;
} CrossEntropyArguments;

typedef struct SquaredErrorArguments {
    LossArguments loss;
    const float *values;
} SquaredErrorArguments;

typedef struct BinaryCrossEntropyArguments {
    LossArguments loss;
    const float *values;
    const float *positive_weights;
} BinaryCrossEntropyArguments;

typedef struct ClassScoresArguments {
    float *scores;
    uint32_t *ranks; /* of each row's label, from 0 */
    const float *logits;
    const int32_t *labels;
    RowMapping mapping;
} ClassScoresArguments;
