#include "kernels/cpu/gemm/matrix.h"

/* Blocks of four by four need the same few shuffles on every processor. */
typedef float Float4 __attribute__((vector_size(16), aligned(4)));

INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride)
{
    Float4 low[2];
    Float4 high[2];
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        Float4 a = *(const Float4 *)(from + 2 * i * from_stride);
        Float4 b = *(const Float4 *)(from + (2 * i + 1) * from_stride);
        low[i] = (Float4){a[0], b[0], a[1], b[1]};
        high[i] = (Float4){a[2], b[2], a[3], b[3]};
    }
    UNROLL
    for (int64_t i = 0; i < 2; i++) {
        const Float4 *pair = i ? high : low;
        *(Float4 *)(to + 2 * i * to_stride) =
            (Float4){pair[0][0], pair[0][1], pair[1][0], pair[1][1]};
        *(Float4 *)(to + (2 * i + 1) * to_stride) =
            (Float4){pair[0][2], pair[0][3], pair[1][2], pair[1][3]};
    }
}

/* Takes enough rows at a time to fill whole cache lines of `to`. */
void matrix_transpose(Matrix to, Matrix from, int64_t rows, int64_t columns)
{
    enum { LINE_ROWS = 16 };
    int64_t whole_rows = rows / 4 * 4;
    int64_t whole_columns = columns / 4 * 4;
    for (int64_t first = 0; first < whole_rows; first += LINE_ROWS)
        for (int64_t c = 0; c < whole_columns; c += 4)
            for (int64_t r = first; r < smaller(first + LINE_ROWS, whole_rows); r += 4)
                transpose_block(to.data + c * to.stride + r, to.stride,
                                from.data + r * from.stride + c, from.stride);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; c++)
            to.data[c * to.stride + r] = from.data[r * from.stride + c];
}

/* Up to a vector of rows and of columns. */
INLINE void transpose_square(MatrixView to, MatrixView from, int64_t rows, int64_t columns)
{
    Vector square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = i < rows ? typed_load(from.pointer, i * from.stride, columns) : vector_of(0);
    vectors_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < columns)
            typed_store(to.pointer, i * to.stride, square[i], rows);
}

static void transpose_samples(const void *context, Range samples)
{
    const Call *call = context;
    const TransposeParameters *parameters = call->parameters;
    int64_t rows = parameters->rows;
    int64_t columns = parameters->columns;
    for (int64_t n = samples.first; n < samples.first + samples.count; n++) {
        const int64_t at = n * rows * columns;
        const TypedPointer x = typed_from(typed_of(&call->in[0]), at);
        const TypedPointer y = typed_from(typed_of(&call->out[0]), at);
        for (int64_t c = 0; c < columns; c += LANES)
            for (int64_t r = 0; r < rows; r += LANES)
                transpose_square((MatrixView){typed_from(y, c * rows + r), rows},
                                 (MatrixView){typed_from(x, r * columns + c), columns}, rows - r,
                                 columns - c);
    }
}

void CPU_KERNEL(transpose)(const Call *call, CpuLaunch *launch)
{
    const TransposeParameters *parameters = call->parameters;
    int64_t size = (int64_t)parameters->rows * parameters->columns;
    for_each_range(launch, shape_elements(call->in[0].shape) / size, size, transpose_samples, call);
}
