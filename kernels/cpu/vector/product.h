/* The innermost loop of our products, for callers that specialise it with constant strides. */
#pragma once

#include "kernels/cpu/vector/fetch.h"
#include "kernels/cpu/vector/matrix.h"

/* Each sum runs from zero in order of depth, and only then joins what y holds. `columns` is
 * either PANEL or at most LANES. */
INLINE void multiply_block(const Product *product, int64_t row, int64_t column, int rows,
                           int vectors, int64_t columns, bool tables)
{
    if (product->fetch)
        fetch_some(product->fetch);
    const Factor a = product->a;
    const float *a_rows[BLOCK_ROWS];
    Vector sums[BLOCK_ROWS][2];
    UNROLL
    for (int i = 0; i < rows; i++) {
        a_rows[i] = a.data + (tables ? a.row_offsets[row + i] : (row + i) * a.row_stride);
        sums[i][0] = sums[i][1] = vector_of(0);
    }
    const float *b = product->b.data + column;
#pragma GCC unroll 2
    for (int64_t k = 0; k < product->depth; k++) {
        int64_t offset = tables ? a.depth_offsets[k] : k * a.depth_stride;
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] = vector_multiply_add(
                    vector_of(a_rows[i][offset]),
                    vector_load(b + k * product->b.stride + v * LANES, columns), sums[i][v]);
        }
    }
    const Matrix y = product->y;
    bool add = product->add;
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            float *to = y.data + (row + i) * y.stride + column + v * LANES;
            vector_store(to, add ? vector_load(to, columns) + sums[i][v] : sums[i][v], columns);
        }
    }
}
