/* Embedding lookup and its gradient, a segmented sum without atomics. Scatter sorts the rows of dy
 * by embedding row, so that each sum is over one segment of the sorted order. That order is cut
 * into pieces of SCATTER_PIECE keys, and a run is the part of a segment within one piece. Threads
 * sum the runs, then blocks sum the segments that have several. */
#include "kernels/cuda/ops/gather.h"

#include "kernels/cuda/common/device.cuh"

VECTOR_KERNEL(gather, GatherArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    int32_t row = a.rows ? a.rows[first / a.columns] : -1;
    Vec<W> y = {};
    if (a.base)
        y = load_as<T, W>(a.base, first);
    if (row >= 0) {
        Vec<W> entry =
            load_typed<W>(a.embedding_type, a.embedding, row * a.columns + first % a.columns);
        y = a.base ? vec_add(y, entry) : entry;
    }
    store_as<T>(a.y, first, y);
}

/* The embedding row of a key that adds to none. Such keys sort last. */
constexpr uint32_t NO_ROW = 0xffffffff;

DEVICE uint32_t scatter_target(const ScatterArguments &a, uint32_t position)
{
    return (uint32_t)(a.keys[position] >> 32);
}

/* A rank sort: keys are distinct, so a key's position is the number of smaller ones. A thread ranks
 * one key within its chunk. */
CUDA_KERNEL(scatter_sort_kernel, ScatterArguments)
{
    __shared__ uint64_t keys[SORT_CHUNK];
    uint32_t start = thread_index() / SORT_CHUNK * SORT_CHUNK;
    for (uint32_t i = threadIdx.x; i < SORT_CHUNK; i += BLOCK_THREADS) {
        int32_t row = start + i < a.row_count ? a.rows[start + i] : -1;
        uint64_t target = row < 0 || row == a.fixed_row ? NO_ROW : (uint32_t)row;
        keys[i] = target << 32 | (start + i);
    }
    __syncthreads();
    uint64_t key = keys[thread_index() - start];
    uint32_t below = 0;
    for (uint32_t i = 0; i < SORT_CHUNK; i++)
        below += keys[i] < key;
    a.chunks[start + below] = key;
}

/* A thread ranks one key among all, by a binary search of each chunk. Neighbouring threads take
 * much the same path. */
CUDA_KERNEL(scatter_merge_kernel, ScatterArguments)
{
    uint64_t key = a.chunks[thread_index()];
    uint32_t position = 0;
    for (uint32_t start = 0; start < a.key_count; start += SORT_CHUNK) {
        const uint64_t *chunk = a.chunks + start;
        uint32_t below = 0;
        UNROLLED
        for (uint32_t step = SORT_CHUNK / 2; step; step /= 2)
            below += chunk[below + step - 1] < key ? step : 0;
        position += below + (chunk[below] < key);
    }
    a.keys[position] = key;
}

template <typename T, int W>
DEVICE void scatter_add(const ScatterArguments &a, uint32_t target, uint32_t column, Vec<W> sum)
{
    uint32_t index = target * a.columns + column;
    store_as<T>(a.dembedding, index, vec_add(load_as<T, W>(a.dembedding, index), sum));
}

DEVICE float *scatter_partial(const ScatterArguments &a, uint32_t piece, bool is_later)
{
    return a.partials + (size_t)(2 * piece + is_later) * a.columns;
}

/* A thread for each vector of each sorted row. Those at the start of a run sum it. */
VECTOR_KERNEL(scatter_runs, ScatterArguments)
{
    uint32_t first = thread_index() * W / a.columns;
    uint32_t column = thread_index() * W % a.columns;
    if (first >= a.row_count)
        return;
    uint32_t target = scatter_target(a, first);
    bool continues = first && scatter_target(a, first - 1) == target;
    if (target == NO_ROW || (continues && first % SCATTER_PIECE))
        return;
    uint32_t end = first + 1;
    while (end % SCATTER_PIECE && scatter_target(a, end) == target)
        end++;

    Vec<W> sum = {};
    for (uint32_t position = first; position < end; position++)
        sum = vec_add(sum, load_as<T, W>(a.dy, (uint32_t)a.keys[position] * a.columns + column));
    if (continues || scatter_target(a, end) == target)
        store(scatter_partial(a, first / SCATTER_PIECE, first % SCATTER_PIECE) + column, sum);
    else
        scatter_add<T>(a, target, column, sum);
}

/* A block for each column tile of each piece. It has work if a segment starts in the piece and
 * continues past it. */
VECTOR_KERNEL(scatter_pieces, ScatterArguments)
{
    uint32_t own = blockIdx.x / a.column_tiles;
    uint32_t start = own * SCATTER_PIECE;
    uint32_t target = scatter_target(a, start + SCATTER_PIECE - 1);
    if (target == NO_ROW || scatter_target(a, start + SCATTER_PIECE) != target ||
        (own && scatter_target(a, start - 1) == target))
        return;
    uint32_t column =
        (blockIdx.x % a.column_tiles * SCATTER_LANES + threadIdx.x % SCATTER_LANES) * W;
    bool is_leader = threadIdx.x < SCATTER_LANES && column < a.columns;
    Vec<W> sum = {};
    if (is_leader)
        sum = load<W>(scatter_partial(a, own, scatter_target(a, start) != target) + column);
    for (uint32_t piece = own + 1 + threadIdx.x / SCATTER_LANES;
         column < a.columns && piece * SCATTER_PIECE < a.row_count &&
         scatter_target(a, piece * SCATTER_PIECE) == target;
         piece += BLOCK_THREADS / SCATTER_LANES)
        sum = vec_add(sum, load<W>(scatter_partial(a, piece, false) + column));
    for (int i = 0; i < W; i++)
        sum.at[i] = reduce<Sum, BLOCK_THREADS>(sum.at[i], SCATTER_LANES);
    if (is_leader)
        scatter_add<T>(a, target, column, sum);
}
