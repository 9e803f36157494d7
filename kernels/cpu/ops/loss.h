/* The cross-entropy of one row, for every kernel that has logits. */
#pragma once

#include "kernels/cpu/simd/target.h"

/* A row that has a target. */
typedef struct LossRow {
    int64_t index, columns, label;
    const float *logits;
    float *gradient; /* may be NULL, or the logits */
} LossRow;

/* As the contract of cross_entropy has them. The arrays may be NULL. */
typedef struct CrossEntropy {
    const LossParameters *parameters;
    const float *weights;
    const int32_t *labels_b;
    const float *lambdas;
} CrossEntropy;

#define cross_entropy_add PER_ISA(cross_entropy_add)
void cross_entropy_add(double metrics[METRIC_COUNT], const CrossEntropy *loss, LossRow row);

static inline void metrics_store(const Tensor *to, const double metrics[METRIC_COUNT])
{
    for (int i = 0; i < METRIC_COUNT; i++)
        ((float *)to->data)[i] = (float)metrics[i];
}
