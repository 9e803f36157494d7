/* Rows of a table, and their gradient. Scatter sorts the rows of dy by the table's row, so that
 * each sum is over a stretch of the order. The order is cut into pieces, and a run is what a
 * stretch has in one piece. Threads sum the runs, then blocks sum the stretches that
 * have several. */
#include "kernels/cuda/ops/gather.h"

#include "kernels/cuda/common/device.cuh"

PACKED_KERNEL(gather, GatherArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    int32_t row = a.rows ? a.rows[first / a.columns] : -1;
    Pack<W> y = {};
    if (a.base)
        y = load_as<T, W>(a.base, first);
    if (row >= 0) {
        Pack<W> entry = load_as<T, W>(a.table, row * a.columns + first % a.columns);
        y = a.base ? pack_add(y, entry) : entry;
    }
    store_as<T>(a.y, first, y);
}

/* The table's row in keys that add to none. They sort last. */
constexpr uint32_t NOWHERE = 0xffffffff;

DEVICE uint32_t scatter_target(const ScatterArguments &a, uint32_t place)
{
    return (uint32_t)(a.keys[place] >> 32);
}

/* Keys differ, so the place of one is the number below it. A thread places one in its chunk. */
CUDA_KERNEL(scatter_sort_kernel, ScatterArguments)
{
    __shared__ uint64_t keys[SORT_CHUNK];
    uint32_t start = thread_index() / SORT_CHUNK * SORT_CHUNK;
    for (uint32_t i = threadIdx.x; i < SORT_CHUNK; i += BLOCK_THREADS) {
        int32_t row = start + i < a.row_count ? a.rows[start + i] : -1;
        uint64_t target = row < 0 || row == a.fixed_row ? NOWHERE : (uint32_t)row;
        keys[i] = target << 32 | (start + i);
    }
    __syncthreads();
    uint64_t key = keys[thread_index() - start];
    uint32_t below = 0;
    for (uint32_t i = 0; i < SORT_CHUNK; i++)
        below += keys[i] < key;
    a.chunks[start + below] = key;
}

/* A thread places one key among all, by bisecting each chunk. Its neighbours go much the
 * same way. */
CUDA_KERNEL(scatter_merge_kernel, ScatterArguments)
{
    uint64_t key = a.chunks[thread_index()];
    uint32_t place = 0;
    for (uint32_t start = 0; start < a.key_count; start += SORT_CHUNK) {
        const uint64_t *chunk = a.chunks + start;
        uint32_t below = 0;
        UNROLLED
        for (uint32_t leap = SORT_CHUNK / 2; leap; leap /= 2)
            below += chunk[below + leap - 1] < key ? leap : 0;
        place += below + (chunk[below] < key);
    }
    a.keys[place] = key;
}

template <typename T, int W>
DEVICE void scatter_add(const ScatterArguments &a, uint32_t target, uint32_t column, Pack<W> sum)
{
    uint32_t index = target * a.columns + column;
    store_as<T>(a.dembedding, index, pack_add(load_as<T, W>(a.dembedding, index), sum));
}

DEVICE float *scatter_partial(const ScatterArguments &a, uint32_t piece, bool is_later)
{
    return a.partials + (size_t)(2 * piece + is_later) * a.columns;
}

/* A thread for each pack of each sorted row. Those at the start of a run sum it. */
PACKED_KERNEL(scatter_runs, ScatterArguments)
{
    uint32_t first = thread_index() * W / a.columns;
    uint32_t column = thread_index() * W % a.columns;
    if (first >= a.row_count)
        return;
    uint32_t target = scatter_target(a, first);
    bool continues = first && scatter_target(a, first - 1) == target;
    if (target == NOWHERE || (continues && first % SCATTER_PIECE))
        return;
    uint32_t end = first + 1;
    while (end % SCATTER_PIECE && scatter_target(a, end) == target)
        end++;

    Pack<W> sum = {};
    for (uint32_t place = first; place < end; place++)
        sum = pack_add(sum, load_as<T, W>(a.dy, (uint32_t)a.keys[place] * a.columns + column));
    if (continues || scatter_target(a, end) == target)
        store(scatter_partial(a, first / SCATTER_PIECE, first % SCATTER_PIECE) + column, sum);
    else
        scatter_add<T>(a, target, column, sum);
}

/* A block for each strip of each piece. It works if a stretch starts in the piece and leaves it. */
PACKED_KERNEL(scatter_pieces, ScatterArguments)
{
    uint32_t own = blockIdx.x / a.strips;
    uint32_t start = own * SCATTER_PIECE;
    uint32_t target = scatter_target(a, start + SCATTER_PIECE - 1);
    if (target == NOWHERE || scatter_target(a, start + SCATTER_PIECE) != target ||
        (own && scatter_target(a, start - 1) == target))
        return;
    uint32_t column = (blockIdx.x % a.strips * SCATTER_LANES + threadIdx.x % SCATTER_LANES) * W;
    bool leads = threadIdx.x < SCATTER_LANES && column < a.columns;
    Pack<W> sum = {};
    if (leads)
        sum = load<W>(scatter_partial(a, own, scatter_target(a, start) != target) + column);
    for (uint32_t piece = own + 1 + threadIdx.x / SCATTER_LANES;
         column < a.columns && piece * SCATTER_PIECE < a.row_count &&
         scatter_target(a, piece * SCATTER_PIECE) == target;
         piece += BLOCK_THREADS / SCATTER_LANES)
        sum = pack_add(sum, load<W>(scatter_partial(a, piece, false) + column));
    for (int i = 0; i < W; i++)
        sum.at[i] = reduce<Sum, BLOCK_THREADS>(sum.at[i], SCATTER_LANES);
    if (leads)
        scatter_add<T>(a, target, column, sum);
}
