/* The arguments of layer_norm.cu. A plain layer norm is a residual norm without the residual. */
#pragma once

#include "base/batch.h"
#include "kernels/cuda/common/row_mapping.h"
#include "kernels/kernels.h"

/* With a threshold of 0, nothing else is read. */
typedef struct RowDropout {
    DropoutParameters parameters;
    const MicroBatchHeader *place;
    const uint32_t *token_indices;
} RowDropout;

/* Without a residual there is no z, bias or dropout, and x is normalized. RMSNorm has no norm_bias.
 */
typedef struct LayerNormArguments {
    void *y;
    void *z;
    float *moments;
    const void *x;
    const float *bias;
    const void *residual;
    const float *weight;
    const float *norm_bias;
    RowDropout dropout;
    float epsilon;
    bool is_rms;
    RowMapping mapping;
} LayerNormArguments;

/* How the gradient maps threads. A thread keeps one vector of columns, so that their sums stay in
 * its registers. A group of threads spans a row, or a column tile of it if a block cannot, and
 * takes every `count`th row. */
typedef struct RowGroups {
    uint32_t threads; /* per group: a power of two, or whole warps */
    uint32_t in_block;
    uint32_t column_tiles;
    uint32_t count; /* of groups in a column tile */
} RowGroups;

enum { SUM_FOR_WEIGHT, SUM_FOR_NORM_BIAS, SUM_FOR_BIAS, LAYER_NORM_SUMS };

/* Columns per block, in the kernel that adds up the groups' sums. */
enum { TOTAL_COLUMNS = 8 };

/* dx, dz and any of the sums may be absent. */
typedef struct LayerNormGradientArguments {
    void *dresidual;
    void *dx;
    float *sums[LAYER_NORM_SUMS];
    float *partials; /* [sums, groups, columns] */
    float *row_sums; /* [rows, 2], only with several column tiles */
    const void *dy;
    const void *z;
    const void *dz;
    const float *moments;
    const float *weight;
    RowDropout dropout;
    float epsilon;
    bool is_rms;
    RowMapping mapping;
    RowGroups groups;
} LayerNormGradientArguments;
