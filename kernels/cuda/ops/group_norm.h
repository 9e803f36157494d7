/* The arguments of group_norm.cu. Here a Tiling's groups are samples, and a group of channels is
 * called a span. */
#pragma once

#include "kernels/cuda/ops/batch_norm.h"

/* Partial sums as tiling.h lays them out. A span's are consecutive. */
typedef struct SpanSums {
    const double *partials;
    Tiling tiling;
    uint32_t spans; /* of a sample */
} SpanSums;

/* Adds up each run of `slices` partial sums. */
typedef struct FoldArguments {
    double *totals;
    const double *partials;
    int64_t count; /* of totals */
    uint32_t slices;
} FoldArguments;

typedef struct GroupMomentsArguments {
    float *moments;
    SpanSums sums;
} GroupMomentsArguments;

typedef struct GroupTotalsArguments {
    float *dweight;
    float *dbias;
    float *corrections;
    const float *moments;
    const float *weight;
    float epsilon;
    SpanSums sums;
} GroupTotalsArguments;
