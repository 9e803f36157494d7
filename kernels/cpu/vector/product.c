#include "kernels/cpu/vector/product.h"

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
