/* The matrix routines that our convolutions and products are built from. A stride is the number of
 * floats from one row to the next. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector/target.h"

/* matrix_multiply keeps a block of this many rows and columns in registers. */
#define BLOCK_ROWS INT64_C(6)
#define PANEL (2 * LANES)

/* Strides of an odd number of cache lines keep rows out of each other's cache sets. */
static inline int64_t odd_lines(int64_t floats)
{
    return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
}

typedef struct Matrix {
    float *data;
    int64_t stride;
} Matrix;

static inline Matrix matrix_new(Scratch *scratch, int64_t rows, int64_t columns)
{
    return (Matrix){SCRATCH_NEW(scratch, float, odd_lines(columns) * rows), odd_lines(columns)};
}

INLINE float *matrix_at(Matrix matrix, int64_t row, int64_t column)
{
    return matrix.data + row * matrix.stride + column;
}

/* The left factor is read one element at a time, so it may lie in any way: element (i, k) is at
 * i * row_stride + k * depth_stride or, given the tables, at row_offsets[i] + depth_offsets[k]. */
typedef struct Factor {
    const float *data;
    int64_t row_stride, depth_stride;
    const int32_t *row_offsets, *depth_offsets;
} Factor;

/* y [rows, columns] = a [rows, depth] times b [depth, columns]. */
typedef struct Product {
    Matrix y;
    Factor a;
    Matrix b;
    int64_t rows, columns, depth;
    bool add;            /* to what y holds */
    struct Fetch *fetch; /* may be NULL */
} Product;

#define matrix_multiply PER_ISA(matrix_multiply)
#define matrix_transpose PER_ISA(matrix_transpose)

/* Packs nothing, and goes through all of `a` for each panel of b: the caller cuts its work so that
 * a panel fits the first cache and `a` the second. */
void matrix_multiply(const Product *product);

/* `from` is [rows, columns]. */
void matrix_transpose(Matrix to, Matrix from, int64_t rows, int64_t columns);
