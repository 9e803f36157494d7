/* Element-wise kernels and the transpose. Unless a kernel says otherwise, a thread computes one
 * vector. */
#include "kernels/cuda/ops/elementwise.h"

#include "kernels/cuda/common/activation.cuh"
#include "kernels/cuda/common/dropout.cuh"

template <int W> DEVICE Vec<W> load_any(DataType type, const void *tensor, uint32_t index)
{
    return type == TYPE_U8    ? load_as<uint8_t, W>(tensor, index)
           : type == TYPE_U16 ? load_as<uint16_t, W>(tensor, index)
                              : load_typed<W>(type, tensor, index);
}

/* A vector may span rows, so that images of one or three channels get wide accesses too. */
VECTOR_KERNEL(normalize, NormalizeArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> x = load_any<W>(a.type, a.x, first);
    if (a.scale) {
        uint32_t column = first % a.columns;
        for (int i = 0; i < W; i++) {
            x.at[i] = fmaf(x.at[i], a.scale[column], a.shift[column]);
            column = column + 1 == a.columns ? 0 : column + 1;
        }
    }
    store_as<T>(a.y, first, x);
}

VECTOR_KERNEL(repeat, RepeatArguments)
{
    uint32_t first = thread_index() * W;
    if (first < a.count)
        store_as<T>(a.y, first, load<W>(a.row + first % a.columns));
}

/* A thread takes several vectors, since one load each would not keep the memory busy. */
VECTOR_KERNEL(activated_sum, ActivationArguments)
{
    uint32_t first = (blockIdx.x * ACTIVATED_VECTORS * BLOCK_THREADS + threadIdx.x) * W;
    Stored<T, W> inputs[ACTIVATED_VECTORS] = {};
    UNROLLED
    for (uint32_t i = 0; i < ACTIVATED_VECTORS; i++)
        if (first + i * BLOCK_THREADS * W < a.count)
            inputs[i] = load_stored<T, W>(a.x, first + i * BLOCK_THREADS * W);
    UNROLLED
    for (uint32_t i = 0; i < ACTIVATED_VECTORS; i++) {
        uint32_t index = first + i * BLOCK_THREADS * W;
        if (index >= a.count)
            return;
        Vec<W> x = to_float<T, W>(inputs[i]);
        if (a.other)
            x = vec_add(x, load_as<T, W>(a.other, index));
        if (a.bias)
            x = vec_add(x, load<W>(a.bias + index % a.columns));
        store_as<T>(a.y, index, activate(a.activation, x));
    }
}

VECTOR_KERNEL(activation_gradient, ActivationGradientArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> dy = load_as<T, W>(a.dy, first);
    store_as<T>(a.dx, first, times_derivative(a.activation, dy, load_as<T, W>(a.x, first)));
}

VECTOR_KERNEL(swiglu, SwigluArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> up = load_as<T, W>(a.up, first);
    Vec<W> y = activate(ACTIVATION_SILU, load_as<T, W>(a.gate, first));
    store_as<T>(a.y, first, vec_multiply(y, up));
}

/* The compiler computes the sigmoid once, for the activation and its derivative. */
VECTOR_KERNEL(swiglu_gradient, SwigluArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> dy = load_as<T, W>(a.dy, first);
    Vec<W> gate = load_as<T, W>(a.gate, first);
    Vec<W> up = load_as<T, W>(a.up, first);
    store_as<T>(a.dgate, first, times_derivative(ACTIVATION_SILU, vec_multiply(dy, up), gate));
    store_as<T>(a.dup, first, vec_multiply(dy, activate(ACTIVATION_SILU, gate)));
}

/* A thread takes the elements of one Philox block. */
VECTOR_KERNEL(dropout, DropoutArguments)
{
    uint32_t sample = thread_index() / a.sample_draws;
    uint32_t draw = thread_index() % a.sample_draws;
    if (sample >= a.samples)
        return;
    uint32_t token_index =
        a.token_indices ? a.token_indices[sample] : a.place->first_sample + sample;
    RandomWords words = dropout_draw(a.parameters, a.place->step, token_index, draw);
    uint32_t first = sample * a.sample_elements + draw * DRAW_ELEMENTS;
    for (uint32_t e = 0; e < DRAW_ELEMENTS; e += W) {
        if (draw * DRAW_ELEMENTS + e >= a.sample_elements)
            continue;
        Vec<W> x = a.x ? load_as<T, W>(a.x, first + e) : vec_of<W>(1);
        for (int i = 0; i < W; i++)
            x.at[i] *= dropout_factor(a.parameters, words, e + i);
        store_as<T>(a.y, first + e, x);
    }
}

/* A block transposes one tile in shared memory, so that reads and writes are both coalesced. The
 * spare column avoids bank conflicts. */
template <typename T> DEVICE void transpose_tile(const TransposeArguments &a)
{
    __shared__ Vec<1> tile[TRANSPOSE_TILE][TRANSPOSE_TILE + 1];
    uint32_t left = blockIdx.x % a.column_tiles * TRANSPOSE_TILE;
    uint32_t top = blockIdx.x / a.column_tiles % a.row_tiles * TRANSPOSE_TILE;
    uint32_t sample_start = blockIdx.x / a.column_tiles / a.row_tiles * a.rows * a.columns;
    uint32_t lane = threadIdx.x % TRANSPOSE_TILE;
    uint32_t first = threadIdx.x / TRANSPOSE_TILE;

    for (uint32_t i = first; i < TRANSPOSE_TILE; i += BLOCK_THREADS / TRANSPOSE_TILE)
        if (top + i < a.rows && left + lane < a.columns)
            tile[i][lane] = load_as<T, 1>(a.x, sample_start + (top + i) * a.columns + left + lane);
    __syncthreads();
    for (uint32_t i = first; i < TRANSPOSE_TILE; i += BLOCK_THREADS / TRANSPOSE_TILE)
        if (left + i < a.columns && top + lane < a.rows)
            store_as<T>(a.y, sample_start + (left + i) * a.rows + top + lane, tile[lane][i]);
}

CUDA_KERNEL(transpose_kernel, TransposeArguments)
{
    with_type(a.type, [&](auto element) { transpose_tile<decltype(element)>(a); });
}
