/* The matrix routines that our convolutions and products are built from. */
#pragma once

#include "kernels/cpu/vector/vector.h"

#define matrix_transpose PER_ISA(matrix_transpose)

/* `from` is [rows, columns] and `to` [columns, rows]. A stride is the floats from row to row. */
void matrix_transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns);
