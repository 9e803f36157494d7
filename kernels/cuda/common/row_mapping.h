/* How kernels that reduce along rows map threads to a [rows, columns] tensor: one warp per row, or
 * one block per row if rows are long. */
#pragma once

#include "kernels/cuda/common/launch.h"

typedef struct RowMapping {
    uint32_t rows;
    uint32_t columns;
    uint32_t threads; /* per row */
    VectorFormat format;
} RowMapping;

static inline RowMapping row_mapping_choose(Shape shape)
{
    RowMapping mapping = {(uint32_t)shape_rows(shape), (uint32_t)shape_columns(shape), WARP_THREADS,
                          vector_format(shape.type, shape_columns(shape))};
    if (mapping.columns / mapping.format.width > BLOCK_THREADS / 2)
        mapping.threads = BLOCK_THREADS;
    return mapping;
}

static inline int64_t row_mapping_blocks(RowMapping mapping)
{
    return divide_up(mapping.rows, BLOCK_THREADS / mapping.threads);
}
