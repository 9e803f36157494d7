/* LayerNorm of a few rows, for every kernel that fuses it. */
#pragma once

#include "kernels/cpu/simd/columns.h"

typedef struct LayerNorm {
    TypedPointer x; /* all rows */
    float *moments; /* all rows */
    const float *weight;
    int64_t columns;
    float epsilon;
    bool is_rms;
} LayerNorm;

/* A short row would spend its time waiting for its sums, so each pass takes a group of rows. */
enum { MAX_GROUP_ROWS = 8, MAX_GROUP_FLOATS = 2048 };

/* The first group of `rows`, which it takes from them. It is empty once they are. */
static inline Range layer_norm_next_group(Range *rows, int64_t columns)
{
    int64_t most = larger(1, smaller(MAX_GROUP_ROWS, MAX_GROUP_FLOATS / columns));
    Range group = {rows->first, smaller(most, rows->count)};
    *rows = (Range){group.first + group.count, rows->count - group.count};
    return group;
}

#define layer_norm_group PER_ISA(layer_norm_group)
/* y has all rows. Also stores the group's moments. The bias may be NULL. */
void layer_norm_group(TypedPointer y, const LayerNorm *norm, const float *bias, Range group);

typedef struct LayerNormSums {
    ColumnSums dweight, dbias;
} LayerNormSums;

#define layer_norm_group_gradient PER_ISA(layer_norm_group_gradient)
/* dy has all rows, and dx only the group's. They may differ in type. */
void layer_norm_group_gradient(TypedPointer dx, const LayerNormSums *sums, const LayerNorm *norm,
                               TypedPointer dy, Range group);
