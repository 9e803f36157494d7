/* What all losses share. */
#pragma once

#include "kernels/cuda/common/row_mapping.cuh"
#include "kernels/cuda/ops/loss.h"

struct RowMetrics {
    float loss;
    float correct;
    float targets;
    float weight;
};

DEVICE float gradient_scale(const LossArguments &a)
{
    return loss_scaled(a.parameters, a.loss_scale_exponent).scale;
}

DEVICE void row_metrics_store(const LossArguments &a, const RowThread &thread, RowMetrics row)
{
    if (thread.first)
        return;
    float *metrics = a.row_metrics + thread.row;
    size_t rows = a.mapping.rows;
    metrics[METRIC_LOSS * rows] = row.loss;
    metrics[METRIC_CORRECT * rows] = row.correct;
    metrics[METRIC_TARGETS * rows] = row.targets;
    metrics[METRIC_WEIGHT * rows] = row.weight;
}
