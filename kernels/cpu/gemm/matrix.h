/* The matrix routines that our convolutions and products are built from. A stride is the number of
 * floats from one row to the next. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/typed_pointer.h"

/* matrix_multiply keeps a block of this many rows and up to WIDE_PANEL columns in registers. A
 * PANEL is the narrowest that keeps the arithmetic busy. */
#define BLOCK_ROWS INT64_C(6)
#define BLOCK_VECTORS (LANES == 16 ? 4 : 2)
#define WIDE_PANEL (BLOCK_VECTORS * LANES)
#define PANEL (2 * LANES)

/* Four rows still keep the arithmetic busy, and with six they make up any even number. */
#define SHORT_BLOCK_ROWS INT64_C(4)

/* Whether the next of so many rows go in a block of BLOCK_ROWS. The rest go in short ones. */
INLINE bool takes_tall_block(int64_t rows)
{
    return rows > SHORT_BLOCK_ROWS && (rows + 1) / 2 != SHORT_BLOCK_ROWS;
}

/* The longest of the fewest, and most nearly equal, parts of at most `most`. */
static inline int64_t even_share(int64_t count, int64_t most)
{
    return divide_up(count, divide_up(count, larger(1, most)));
}

/* Of the first of the fewest, and most nearly equal, panels that hold so many columns. */
static inline int64_t panel_width(int64_t columns)
{
    if (columns > 3 * WIDE_PANEL)
        return WIDE_PANEL;
    int64_t vectors = divide_up(columns, LANES);
    int64_t panels = divide_up(columns, WIDE_PANEL);
    return LANES * (panels <= 1   ? vectors
                    : panels == 2 ? divide_up(vectors, 2)
                                  : divide_up(vectors, 3));
}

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

/* A matrix in f32 or bf16, whose stride is in elements. */
typedef struct MatrixView {
    TypedPointer pointer;
    int64_t stride;
} MatrixView;

INLINE MatrixView view_of(Matrix matrix)
{
    return (MatrixView){typed_of_floats(matrix.data), matrix.stride};
}

/* An absent sheet stays so. */
INLINE MatrixView view_from(MatrixView view, int64_t row, int64_t column)
{
    if (view.pointer.data)
        view.pointer = typed_from(view.pointer, row * view.stride + column);
    return view;
}

/* The left factor is read one element at a time, so it may lie in any way: element (i, k) is at
 * i * row_stride + k * depth_stride or, given the tables, at row_offsets[i] + depth_offsets[k]. */
typedef struct Factor {
    const float *data;
    int64_t row_stride, depth_stride;
    const int32_t *row_offsets, *depth_offsets;
} Factor;

/* y [rows, columns] = a [rows, depth] times b [depth, columns]. */
typedef struct MicroGemm {
    Matrix y;
    Factor a;
    Matrix b;
    int64_t rows, columns, depth;
    bool add;               /* to what y holds */
    struct Prefetch *fetch; /* may be NULL */
    /* Only with NATIVE_BF16. Each element of the factors is then a pair of bf16 that are neighbours
     * in depth, and their depth, strides and offsets count pairs. */
    bool pairs;
    MatrixView addend; /* optional, in place of `add`; with a stride of 0 it is a bias */
    MatrixView result; /* optional, and written in place of y */
} MicroGemm;

#define matrix_multiply PER_ISA(matrix_multiply)
#define matrix_transpose PER_ISA(matrix_transpose)

/* Packs nothing, and goes through all of `a` for each panel of b: the caller cuts its work so that
 * both stay in the second cache, and a panel narrower than WIDE_PANEL in the first. */
void matrix_multiply(const MicroGemm *product);

/* `from` is [rows, columns]. */
void matrix_transpose(Matrix to, Matrix from, int64_t rows, int64_t columns);
