/* Generation, one token at a time. Each kernel reads its weight or its cache once. */
#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/decode/decode.h"

/* As VECTOR_KERNEL, where T is the type of the weight, which is never f16. */
#define MATVEC_KERNEL(name)                                                   \
    template <typename T, int W> DEVICE void name(const MatvecArguments &a);  \
    VECTOR_VARIANT(name, MatvecArguments, f32x1, float, 1, 4)                 \
    VECTOR_VARIANT(name, MatvecArguments, bf16x1, Bf16, 1, 4)                 \
    VECTOR_VARIANT(name, MatvecArguments, f32x4, float, F32_PER_VECTOR, 4)    \
    VECTOR_VARIANT(name, MatvecArguments, bf16x8, Bf16, HALVES_PER_VECTOR, 3) \
    template <typename T, int W> DEVICE void name(const MatvecArguments &a)

/* Keeps several loads of a thread in flight. */
#define LOADS_AHEAD _Pragma("unroll 4")

DEVICE void store_output(const MatvecArguments &a, uint32_t n, float sum)
{
    a.y[n] = fmaf(a.alpha, sum, a.addend ? a.addend[n] : 0);
}

/* For a weight [N, K]: a warp takes a row. */
MATVEC_KERNEL(matvec_rows)
{
    uint32_t n = warp_index();
    if (n >= a.outputs)
        return;
    float sum = 0;
    LOADS_AHEAD
    for (uint32_t k = lane_index() * W; k < a.inputs; k += WARP_THREADS * W) {
        Vec<W> w = load_as<T, W>(a.w, n * a.inputs + k);
        Vec<W> x = load<W>(a.x + k);
        for (int i = 0; i < W; i++)
            sum = fmaf(x.at[i], w.at[i], sum);
    }
    sum = reduce<Sum, WARP_THREADS>(sum);
    if (is_lane_zero())
        store_output(a, n, sum);
}

/* For a weight [K, N]: a block takes a few columns, and its threads share their rows. */
MATVEC_KERNEL(matvec_columns)
{
    uint32_t n = (blockIdx.x * a.lanes + threadIdx.x % a.lanes) * W;
    uint32_t rows = n < a.outputs ? a.inputs : 0;
    Vec<W> sums = {};
    LOADS_AHEAD
    for (uint32_t k = threadIdx.x / a.lanes; k < rows; k += BLOCK_THREADS / a.lanes) {
        Vec<W> w = load_as<T, W>(a.w, k * a.outputs + n);
        for (int i = 0; i < W; i++)
            sums.at[i] = fmaf(a.x[k], w.at[i], sums.at[i]);
    }
    UNROLLED
    for (int i = 0; i < W; i++) {
        float sum = reduce<Sum, BLOCK_THREADS>(sums.at[i], a.lanes);
        if (threadIdx.x < a.lanes && rows)
            store_output(a, n + i, sum);
    }
}

/* Of the first element of a key, within its head's cache. The others are BLOCK_KEYS apart. */
DEVICE uint32_t key_offset(uint32_t position, uint32_t size)
{
    return position / BLOCK_KEYS * BLOCK_KEYS * size + position % BLOCK_KEYS;
}

CUDA_KERNEL(cache_store_kernel, CacheStoreArguments)
{
    uint32_t index = thread_index();
    if (index >= a.count)
        return;
    uint32_t row = index / a.width, column = index % a.width, d = column % a.size;
    int32_t position = a.positions[row];
    if (position < 0)
        return;
    uint32_t head = (column - d) * a.length;
    a.keys[head + key_offset(position, a.size) + d * BLOCK_KEYS] = a.k[row * a.stride + column];
    a.values[head + position * a.size + d] = a.v[row * a.stride + column];
}

/* A thread computes one score. Then each warp weighs a part of the values. */
CUDA_KERNEL(cached_attention_kernel, CachedAttentionArguments)
{
    __shared__ float weights[BLOCK_THREADS];
    uint32_t head = blockIdx.x / a.chunks, first = blockIdx.x % a.chunks * BLOCK_THREADS;
    uint32_t end = *a.position + 1;
    if (first >= end)
        return;
    uint32_t cached = head / a.group * a.length * a.size;
    bool is_seen = first + threadIdx.x < end;
    float score = -INFINITY;
    if (is_seen) {
        const float *key = a.keys + cached + key_offset(first + threadIdx.x, a.size);
        score = 0;
        for (uint32_t d = 0; d < a.size; d++)
            score = fmaf(a.q[head * a.size + d], key[d * BLOCK_KEYS], score);
        score *= a.scale;
    }
    float largest = reduce<Max, BLOCK_THREADS>(score);
    float weight = is_seen ? expf(score - largest) : 0;
    weights[threadIdx.x] = weight;
    float total = reduce<Sum, BLOCK_THREADS>(weight); /* its barrier publishes the weights */
    if (threadIdx.x == 0) {
        a.softmax[2 * blockIdx.x] = largest;
        a.softmax[2 * blockIdx.x + 1] = total;
    }
    uint32_t count = end - first < BLOCK_THREADS ? end - first : (uint32_t)BLOCK_THREADS;
    const float *values = a.values + cached + first * a.size;
    for (uint32_t column = 0; column < a.size; column += WARP_THREADS) {
        uint32_t d = column + lane_index();
        float sum = 0;
        for (uint32_t j = threadIdx.x / WARP_THREADS; d < a.size && j < count; j += BLOCK_WARPS)
            sum = fmaf(weights[j], values[j * a.size + d], sum);
        sum = reduce<Sum, BLOCK_THREADS>(sum, WARP_THREADS);
        if (threadIdx.x < WARP_THREADS && d < a.size)
            a.partials[blockIdx.x * a.size + d] = sum;
    }
}

CUDA_KERNEL(cached_attention_merge_kernel, CachedAttentionArguments)
{
    uint32_t index = thread_index();
    if (index >= a.heads * a.size)
        return;
    uint32_t first = index / a.size * a.chunks, last = first + *a.position / BLOCK_THREADS;
    float largest = -INFINITY;
    for (uint32_t chunk = first; chunk <= last; chunk++)
        largest = Max::combine(a.softmax[2 * chunk], largest);
    float sum = 0, total = 0;
    for (uint32_t chunk = first; chunk <= last; chunk++) {
        float decay = expf(a.softmax[2 * chunk] - largest);
        sum = fmaf(decay, a.partials[chunk * a.size + index % a.size], sum);
        total = fmaf(decay, a.softmax[2 * chunk + 1], total);
    }
    a.y[index] = sum / total;
}
