#include "kernels/cpu/gemm/pairs.h"

/* Calls a copy of the function in which the source's type and the pairing are constants. */
#define SPECIALISE(function, to, from, depth, count, pairs)                     \
    do {                                                                        \
        const MatrixView narrow = {{(from).pointer.data, true}, (from).stride}; \
        const MatrixView wide = {{(from).pointer.data, false}, (from).stride};  \
        if (NATIVE_BF16 && (pairs))                                             \
            (from).pointer.bf16 ? function(to, narrow, depth, count, true)      \
                                : function(to, wide, depth, count, true);       \
        else                                                                    \
            (from).pointer.bf16 ? function(to, narrow, depth, count, false)     \
                                : function(to, wide, depth, count, false);      \
    } while (0)

INLINE Vector load_down(MatrixView from, int64_t at, int64_t remaining, bool pairs)
{
    return pairs ? pairs_load_down(from.pointer, at, from.stride, remaining)
                 : typed_load(from.pointer, at, remaining);
}

INLINE void copy_down(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 : 1;
    int64_t k = 0;
    for (; k + step <= depth; k += step, to.data += to.stride) {
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES)
            vector_store(to.data + i, load_down(from, k * from.stride + i, LANES, pairs), LANES);
        if (i < count)
            vector_store(to.data + i, load_down(from, k * from.stride + i, count - i, pairs),
                         LANES);
    }
    for (int64_t i = 0; k < depth && i < count; i += LANES)
        vector_store(
            to.data + i,
            pairs_of(typed_load(from.pointer, k * from.stride + i, count - i), vector_of(0)),
            LANES);
}

void pack_down(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_down, to, from, depth, count, pairs);
}

INLINE Vector load_along(MatrixView from, int64_t row, int64_t k, int64_t remaining, bool pairs)
{
    return pairs ? pairs_load_along(from.pointer, row * from.stride + k, remaining)
                 : typed_load(from.pointer, row * from.stride + k, remaining);
}

INLINE void copy_along(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 * LANES : LANES;
    for (int64_t i = 0; i < count; i++) {
        float *row = matrix_at(to, i, 0);
        int64_t k = 0;
        for (; k + step <= depth; k += step, row += LANES)
            vector_store(row, load_along(from, i, k, step, pairs), LANES);
        if (k < depth)
            vector_store(row, load_along(from, i, k, depth - k, pairs), LANES);
    }
}

void pack_along(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_along, to, from, depth, count, pairs);
}

INLINE void turn_square(float *to, int64_t stride, MatrixView from, bool pairs)
{
    Vector square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = load_along(from, i, 0, 2 * LANES, pairs);
    vectors_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        vector_store(to + i * stride, square[i], LANES);
}

static void turn_edge(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    Vector square[LANES];
    pack_along((Matrix){(float *)square, LANES}, from, depth, count, pairs);
    for (int64_t i = count; i < LANES; i++)
        square[i] = vector_of(0);
    vectors_transpose(square);
    for (int64_t k = 0; k < packed_depth(depth, pairs); k++)
        vector_store(matrix_at(to, k, 0), square[k], LANES);
}

INLINE void copy_turned(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    int64_t step = pairs ? 2 * LANES : LANES;
    for (int64_t i = 0; i < count; i += LANES) {
        for (int64_t k = 0; k < depth; k += step) {
            Matrix square = {matrix_at(to, packed_depth(k, pairs), i), to.stride};
            const MatrixView part = {typed_from(from.pointer, i * from.stride + k), from.stride};
            if (i + LANES <= count && k + step <= depth)
                turn_square(square.data, square.stride, part, pairs);
            else
                turn_edge(square, part, smaller(step, depth - k), smaller(LANES, count - i), pairs);
        }
    }
}

void pack_turned(Matrix to, MatrixView from, int64_t depth, int64_t count, bool pairs)
{
    SPECIALISE(copy_turned, to, from, depth, count, pairs);
}
