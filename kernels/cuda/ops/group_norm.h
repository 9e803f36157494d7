/* The arguments of group_norm.cu. Here a Tiling's `groups` are the samples. */
#pragma once

#include "kernels/cuda/ops/batch_norm.h"

/* Partial sums as tiling.h lays them out. Those of a channel group are consecutive. */
typedef struct GroupSums {
    const double *partials;
    Tiling tiling;
    uint32_t channel_groups; /* of a sample */
} GroupSums;

/* Adds up each run of `slices` partial sums. */
typedef struct SliceSumArguments {
    double *totals;
    const double *partials;
    int64_t count; /* of totals */
    uint32_t slices;
} SliceSumArguments;

typedef struct GroupMomentsArguments {
    float *moments;
    GroupSums sums;
} GroupMomentsArguments;

typedef struct GroupTotalsArguments {
    float *dweight;
    float *dbias;
    float *corrections;
    const float *moments;
    const float *weight;
    float epsilon;
    GroupSums sums;
} GroupTotalsArguments;
