/* What all losses share. */
#pragma once

#include "kernels/cuda/common/teams.cuh"
#include "kernels/cuda/ops/loss.h"

struct RowMetrics {
    float loss;
    float correct;
    float targets;
    float weight;
};

DEVICE void row_metrics_store(const LossArguments &a, const TeamMember &member, RowMetrics row)
{
    if (member.first)
        return;
    float *metrics = a.row_metrics + member.row;
    size_t rows = a.teams.rows;
    metrics[METRIC_LOSS * rows] = row.loss;
    metrics[METRIC_CORRECT * rows] = row.correct;
    metrics[METRIC_TARGETS * rows] = row.targets;
    metrics[METRIC_WEIGHT * rows] = row.weight;
}
