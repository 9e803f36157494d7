/* The inner loop of decoding: a weighted sum of a matrix's rows, which streams from memory. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"

enum { PANEL_VECTORS = 4 };

INLINE void add_panel(float *y, const float *x, MatrixView w, int64_t rows, int64_t columns,
                      int vectors, int64_t ahead)
{
    Vector sums[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] = vector_load(y + v * LANES, columns - v * LANES);
    for (int64_t k = 0; k < rows; k++) {
        typed_prefetch_range(w.pointer, k * w.stride + ahead, vectors * LANES);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            Vector row = typed_load(w.pointer, k * w.stride + v * LANES, columns - v * LANES);
            sums[v] = vector_multiply_add(vector_of(x[k]), row, sums[v]);
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        vector_store(y + v * LANES, sums[v], columns - v * LANES);
}

/* y [columns] += x [rows] times w [rows, columns], one row after another. It prefetches what lies
 * `ahead` elements further on. */
INLINE void add_weighted_rows(float *y, const float *x, MatrixView w, int64_t rows, int64_t columns,
                              int64_t ahead)
{
    const int64_t panel = PANEL_VECTORS * LANES;
    int64_t c = 0;
    for (; c + panel <= columns; c += panel)
        add_panel(y + c, x, view_from(w, 0, c), rows, panel, PANEL_VECTORS, ahead);
    for (; c < columns; c += LANES)
        add_panel(y + c, x, view_from(w, 0, c), rows, columns - c, 1, ahead);
}
