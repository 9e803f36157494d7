#include "kernels/cpu/vector/matrix.h"
#include "kernels/cpu/vector/vector.h"

/* Each sum runs from zero in order of depth, and only then joins what y holds. `columns` is
 * either PANEL or at most LANES. */
INLINE void multiply_block(const Product *product, int64_t row, int64_t column, int rows,
                           int vectors, int64_t columns, bool tables)
{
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

/* A block of one or two rows would wait on its own sums, so the last rows go in fours and fives. */
INLINE void multiply_panel(const Product *product, int64_t column, int vectors, int64_t columns,
                           bool tables)
{
    int64_t row = 0;
    int64_t rows = product->rows;
    for (; rows - row >= 2 * BLOCK_ROWS - 1 || rows - row == BLOCK_ROWS; row += BLOCK_ROWS)
        multiply_block(product, row, column, BLOCK_ROWS, vectors, columns, tables);
    for (; rows - row >= 9 || rows - row == 5; row += 5)
        multiply_block(product, row, column, 5, vectors, columns, tables);
    for (; rows - row >= 4; row += 4)
        multiply_block(product, row, column, 4, vectors, columns, tables);
    if (rows - row == 3)
        multiply_block(product, row, column, 3, vectors, columns, tables);
    else
        for (; row < rows; row++)
            multiply_block(product, row, column, 1, vectors, columns, tables);
}

INLINE void multiply(const Product *shared, bool tables)
{
    const Product product = *shared; /* a copy, which the compiler knows that no store changes */
    int64_t column = 0;
    for (; column + PANEL <= product.columns; column += PANEL)
        multiply_panel(&product, column, 2, PANEL, tables);
    for (; column < product.columns; column += LANES)
        multiply_panel(&product, column, 1, product.columns - column, tables);
}

void matrix_multiply(const Product *product)
{
    if (product->a.row_offsets)
        multiply(product, true);
    else
        multiply(product, false);
}
