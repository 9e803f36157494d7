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

/* Of any loss's call, with its loss scale. */
static inline LossParameters loss_parameters_of(const Call *call)
{
    return loss_scaled(*(const LossParameters *)call->parameters, call->in[LOSS_SCALE_INPUT].data);
}

typedef struct RowMetrics {
    double of[METRIC_COUNT];
} RowMetrics;

#define cross_entropy_row PER_ISA(cross_entropy_row)
RowMetrics cross_entropy_row(const CrossEntropy *loss, LossRow row);

/* Adds up the rows' metrics, in order. */
static inline void metrics_store(const Tensor *to, const RowMetrics *rows, int64_t count)
{
    RowMetrics total = {0};
    for (int64_t row = 0; row < count; row++)
        for (int i = 0; i < METRIC_COUNT; i++)
            total.of[i] += rows[row].of[i];
    for (int i = 0; i < METRIC_COUNT; i++)
        ((float *)to->data)[i] = (float)total.of[i];
}
