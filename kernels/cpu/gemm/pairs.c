#include "kernels/cpu/gemm/pairs.h"

/* Calls a copy of the function in which the source's type and the pairing are constants. */
#define SPECIALISE(function, to, from, depth, count, pairs)                      \
    do {                                                                         \
        const MatrixView as_bf16 = {{(from).pointer.data, true}, (from).stride}; \
        const MatrixView as_f32 = {{(from).pointer.data, false}, (from).stride}; \
        if (NATIVE_BF16 && (pairs))                                              \
            (from).pointer.bf16 ? function(to, as_bf16, depth, count, true)      \
                                : function(to, as_f32, depth, count, true);      \
        else                                                                     \
            (from).pointer.bf16 ? function(to, as_bf16, depth, count, false)     \
                                : function(to, as_f32, depth, count, false);     \
    } while (0)

INLINE Vector load_kn(MatrixView from, int64_t at, int64_t remaining, bool pairs)
{
    return pairs ? pairs_load_strided(from.pointer, at, from.stride, remaining)
                 : typed_load(from.pointer, at, remaining);
}

INLINE void copy_kn(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 : 1;
    int64_t k = 0;
    for (; k + step <= depth; k += step, to.data += to.stride) {
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES)
            vector_store(to.data + i, load_kn(from, k * from.stride + i, LANES, pairs), LANES);
        if (i < count)
            vector_store(to.data + i, load_kn(from, k * from.stride + i, count - i, pairs), LANES);
    }
    for (int64_t i = 0; k < depth && i < count; i += LANES)
        vector_store(
            to.data + i,
            pairs_of(typed_load(from.pointer, k * from.stride + i, count - i), vector_of(0)),
            LANES);
}

void pack_kn(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_kn, to, from, depth, count, pairs);
}

INLINE Vector load_nk(MatrixView from, int64_t row, int64_t k, int64_t remaining, bool pairs)
{
    return pairs ? pairs_load_contiguous(from.pointer, row * from.stride + k, remaining)
                 : typed_load(from.pointer, row * from.stride + k, remaining);
}

INLINE void copy_nk(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 * LANES : LANES;
    for (int64_t i = 0; i < count; i++) {
        float *row = matrix_at(to, i, 0);
        int64_t k = 0;
        for (; k + step <= depth; k += step, row += LANES)
            vector_store(row, load_nk(from, i, k, step, pairs), LANES);
        if (k < depth)
            vector_store(row, load_nk(from, i, k, depth - k, pairs), LANES);
    }
}

void pack_nk(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_nk, to, from, depth, count, pairs);
}

INLINE void transpose_square(float *to, int64_t stride, MatrixView from, bool pairs)
{
    Vector square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = load_nk(from, i, 0, 2 * LANES, pairs);
    vectors_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        vector_store(to + i * stride, square[i], LANES);
}

static void transpose_edge(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    Vector square[LANES];
    pack_nk((Matrix){(float *)square, LANES}, from, depth, count, pairs);
    for (int64_t i = count; i < LANES; i++)
        square[i] = vector_of(0);
    vectors_transpose(square);
    for (int64_t k = 0; k < packed_depth(depth, pairs); k++)
        vector_store(matrix_at(to, k, 0), square[k], LANES);
}

INLINE void copy_transposed(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 * LANES : LANES;
    for (int64_t i = 0; i < count; i += LANES) {
        for (int64_t k = 0; k < depth; k += step) {
            Matrix square = {matrix_at(to, packed_depth(k, pairs), i), to.stride};
            const MatrixView part = {typed_from(from.pointer, i * from.stride + k), from.stride};
            if (i + LANES <= count && k + step <= depth)
                transpose_square(square.data, square.stride, part, pairs);
            else
                transpose_edge(square, part, smaller(step, depth - k), smaller(LANES, count - i),
                               pairs);
        }
    }
}

void pack_transposed(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_transposed, to, from, depth, count, pairs);
}
