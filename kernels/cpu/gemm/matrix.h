/* The GEMM microkernel's interface, which our convolutions and matmuls are built on. Rows, columns
 * and depth are M, N and K. A stride is the leading dimension, in floats. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/typed_pointer.h"

/* matrix_multiply keeps a block of GEMM_MR rows and up to GEMM_NR columns in registers. GEMM_MIN_NR
 * is the narrowest that keeps the FMA units busy. */
#define GEMM_MR INT64_C(6)
#define GEMM_NR_VECTORS (LANES == 16 ? 4 : 2)
#define GEMM_NR (GEMM_NR_VECTORS * LANES)
#define GEMM_MIN_NR (2 * LANES)

/* Four rows still keep the FMA units busy, and with six they make up any even number. */
#define GEMM_SHORT_MR INT64_C(4)

/* Whether the next of the remaining rows go in a block of GEMM_MR. The rest go in short ones. */
INLINE bool takes_full_mr(int64_t rows)
{
    return rows > GEMM_SHORT_MR && (rows + 1) / 2 != GEMM_SHORT_MR;
}

/* Splits `count` evenly into the fewest parts of at most `most`, and gives the longest. */
static inline int64_t even_share(int64_t count, int64_t most)
{
    return divide_up(count, divide_up(count, larger(1, most)));
}

/* Splits the columns evenly into the fewest panels, and gives the width of the first. */
static inline int64_t panel_width(int64_t columns)
{
    if (columns > 3 * GEMM_NR)
        return GEMM_NR;
    int64_t vectors = divide_up(columns, LANES);
    int64_t panels = divide_up(columns, GEMM_NR);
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

/* A view without data stays so. */
INLINE MatrixView view_from(MatrixView view, int64_t row, int64_t column)
{
    if (view.pointer.data)
        view.pointer = typed_from(view.pointer, row * view.stride + column);
    return view;
}

/* A is broadcast one element at a time, so any layout serves: element (i, k) is at i * row_stride +
 * k * depth_stride or, given the tables, at row_offsets[i] + depth_offsets[k]. */
typedef struct LeftOperand {
    const float *data;
    int64_t row_stride, depth_stride;
    const int32_t *row_offsets, *depth_offsets;
} LeftOperand;

/* y [rows, columns] = a [rows, depth] times b [depth, columns]. */
typedef struct MicroGemm {
    Matrix y;
    LeftOperand a;
    Matrix b;
    int64_t rows, columns, depth;
    bool add;                  /* to what y holds */
    struct Prefetch *prefetch; /* may be NULL */
    /* Only with NATIVE_BF16. Each element of the operands is then a pair of bf16 that are
     * neighbours in depth, and their depth, strides and offsets count pairs. */
    bool pairs;
    MatrixView addend; /* optional, in place of `add`; with a stride of 0 it is a bias */
    MatrixView result; /* optional, and written in place of y */
    float alpha;       /* multiplies the product; 0 counts as 1 */
} MicroGemm;

#define matrix_multiply PER_ISA(matrix_multiply)
#define matrix_transpose PER_ISA(matrix_transpose)

/* Packs nothing, and goes through all of `a` for each panel of b: the caller cuts its work so that
 * both stay in L2, and a panel narrower than GEMM_NR in the first. */
void matrix_multiply(const MicroGemm *gemm);

/* `from` is [rows, columns]. */
void matrix_transpose(Matrix to, Matrix from, int64_t rows, int64_t columns);
