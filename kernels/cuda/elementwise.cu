/* Kernels in which each element of the result comes from one place. Unless it says otherwise, a
 * thread makes one pack. */
#include "kernels/cuda/elementwise.h"

#include "base/random.h"
#include "kernels/cuda/device.cuh"

/* A pack may span rows, so that images of one or three channels get wide accesses too. */
template <int W, typename T> DEVICE void normalize_pack(const NormalizeArguments &a, const T *input)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Pack<W, T> x = load<W>(input + first);
    Pack<W> y;
    uint32_t column = first % a.columns;
    for (int i = 0; i < W; i++) {
        y.at[i] = fmaf((float)x.at[i], a.scale[column], a.shift[column]);
        column = column + 1 == a.columns ? 0 : column + 1;
    }
    store(a.y + first, y);
}

CUDA_KERNEL(normalize_kernel, NormalizeArguments)
{
    if (a.type == TYPE_U8)
        WITH_WIDTH(a.width, normalize_pack, a, (const uint8_t *)a.x);
    else if (a.type == TYPE_U16)
        WITH_WIDTH(a.width, normalize_pack, a, (const uint16_t *)a.x);
    else
        WITH_WIDTH(a.width, normalize_pack, a, (const float *)a.x);
}

template <int W> DEVICE void activation_pack(const ActivationArguments &a)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Pack<W> x = load<W>(a.x + first);
    if (a.other) {
        Pack<W> other = load<W>(a.other + first % a.period);
        for (int i = 0; i < W; i++)
            x.at[i] += other.at[i];
    }
    for (int i = 0; i < W; i++)
        x.at[i] = activate(a.activation, x.at[i]);
    store(a.y + first, x);
}

CUDA_KERNEL(activation_kernel, ActivationArguments)
{
    WITH_WIDTH(a.width, activation_pack, a);
}

template <int W> DEVICE void activation_gradient_pack(const ActivationGradientArguments &a)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Pack<W> dy = load<W>(a.dy + first);
    Pack<W> y = load<W>(a.y + first);
    for (int i = 0; i < W; i++)
        dy.at[i] *= slope(a.activation, y.at[i]);
    store(a.dx + first, dy);
}

CUDA_KERNEL(activation_gradient_kernel, ActivationGradientArguments)
{
    WITH_WIDTH(a.width, activation_gradient_pack, a);
}

/* A thread makes the elements of one draw. */
template <int W> DEVICE void dropout_draw(const DropoutArguments &a)
{
    uint32_t sample = thread_index() / a.sample_draws;
    uint32_t draw = thread_index() % a.sample_draws;
    if (sample >= a.samples)
        return;
    RandomWords words = random_words(a.parameters.seed, a.parameters.stream, a.place->step,
                                     a.place->first_sample + sample, draw);
    uint32_t first = sample * a.sample_elements + draw * DRAW_ELEMENTS;
    for (uint32_t e = 0; e < DRAW_ELEMENTS; e += W) {
        if (draw * DRAW_ELEMENTS + e >= a.sample_elements)
            continue;
        Pack<W> x = load<W>(a.x + first + e);
        for (int i = 0; i < W; i++) {
            uint32_t bits = words.word[(e + i) / 2] >> (e + i) % 2 * 16 & 0xffff;
            x.at[i] *= bits >= a.parameters.threshold ? a.parameters.scale : 0.0F;
        }
        store(a.y + first + e, x);
    }
}

CUDA_KERNEL(dropout_kernel, DropoutArguments)
{
    WITH_WIDTH(a.width, dropout_draw, a);
}

/* A block turns one tile in shared memory, so that warps both read and write along rows. The spare
 * column spreads a tile's column over all banks. */
CUDA_KERNEL(transpose_kernel, TransposeArguments)
{
    __shared__ Pack<1> tile[TRANSPOSE_TILE][TRANSPOSE_TILE + 1];
    uint32_t left = blockIdx.x % a.column_tiles * TRANSPOSE_TILE;
    uint32_t top = blockIdx.x / a.column_tiles % a.row_tiles * TRANSPOSE_TILE;
    uint32_t sample_start = blockIdx.x / a.column_tiles / a.row_tiles * a.rows * a.columns;
    uint32_t lane = threadIdx.x % TRANSPOSE_TILE;
    uint32_t first = threadIdx.x / TRANSPOSE_TILE;

    for (uint32_t i = first; i < TRANSPOSE_TILE; i += BLOCK_THREADS / TRANSPOSE_TILE)
        if (top + i < a.rows && left + lane < a.columns)
            tile[i][lane] = load<1>(a.x + sample_start + (top + i) * a.columns + left + lane);
    __syncthreads();
    for (uint32_t i = first; i < TRANSPOSE_TILE; i += BLOCK_THREADS / TRANSPOSE_TILE)
        if (left + i < a.columns && top + lane < a.rows)
            store(a.y + sample_start + (left + i) * a.rows + top + lane, tile[lane][i]);
}
