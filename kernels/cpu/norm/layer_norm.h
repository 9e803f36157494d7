/* LayerNorm of one row, for every kernel that fuses it. */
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

#define layer_norm_row PER_ISA(layer_norm_row)
/* y is the row's own. Also stores the row's moments. The bias may be NULL. */
void layer_norm_row(TypedPointer y, LayerNorm norm, const float *bias, int64_t row);

typedef struct LayerNormSums {
    ColumnSums dweight, dbias;
} LayerNormSums;

#define layer_norm_row_gradient PER_ISA(layer_norm_row_gradient)
/* dx and dy are the row's own, and may differ in type. */
void layer_norm_row_gradient(TypedPointer dx, LayerNormSums sums, LayerNorm norm, TypedPointer dy,
                             int64_t row);
