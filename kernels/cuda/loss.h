/* The arguments of loss.cu. */
#pragma once

#include "kernels/kernels.h"

typedef struct CrossEntropyArguments {
    float *metrics;
    float *dlogits;
    float *row_metrics; /* [METRIC_COUNT, rows] */
    const float *logits;
    const int32_t *labels;
    LossParameters parameters;
    uint32_t rows;
    uint32_t classes;
    uint32_t width;
} CrossEntropyArguments;
