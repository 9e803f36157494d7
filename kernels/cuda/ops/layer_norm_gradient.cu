/* With g = dy * weight and z standardized, dy gives z the gradient (g - mean(g) - z * mean(g * z))
 * / std. One pass over the rows computes that, the dropout and the column sums; see RowGroups. Only
 * rows that are too long for a block need a pass before it, for the two means. */
#include "kernels/cuda/ops/layer_norm.cuh"

/* The sums of g and of g * z along a row. */
typedef Vec<2> RowSums;

template <int W> DEVICE RowSums row_sums_add(RowSums row_sums, Vec<W> dy, Vec<W> weight, Vec<W> z)
{
    for (int i = 0; i < W; i++) {
        float g = dy.at[i] * weight.at[i];
        row_sums.at[0] += g;
        row_sums.at[1] = fmaf(g, z.at[i], row_sums.at[1]);
    }
    return row_sums;
}

NORM_KERNEL(layer_norm_row_sums, LayerNormGradientArguments, 4, 3)
{
    RowThread thread = row_thread(a.mapping);
    if (thread.row >= a.mapping.rows)
        return;
    RowNorm norm = row_norm(load<2>(a.moments + 2 * thread.row), a.epsilon);
    RowSums row_sums = {};
    for (uint32_t column = thread.first; column < a.mapping.columns; column += thread.step) {
        uint32_t index = thread.row * a.mapping.columns + column;
        row_sums = row_sums_add(row_sums, load_as<T, W>(a.dy, index), load<W>(a.weight + column),
                                standardize(load_as<Z, W>(a.z, index), norm));
    }
    for (int i = 0; i < 2; i++)
        row_sums.at[i] = row_reduce<Sum>(a.mapping, row_sums.at[i]);
    if (!thread.first)
        store(a.row_sums + 2 * thread.row, row_sums);
}

/* An all-reduce within each group. The whole block calls it, with an alternating `parity` that
 * double-buffers shared memory, so one barrier is enough. */
DEVICE RowSums group_sum(const RowGroups &groups, RowSums row_sums, uint32_t parity)
{
    for (uint32_t distance = WARP_THREADS / 2; distance; distance /= 2)
        if (distance < groups.threads)
            for (int i = 0; i < 2; i++)
                row_sums.at[i] += __shfl_xor_sync(0xffffffff, row_sums.at[i], distance);
    if (groups.threads <= WARP_THREADS)
        return row_sums;

    __shared__ RowSums of_warps[2][BLOCK_WARPS];
    if (is_lane_zero())
        of_warps[parity][threadIdx.x / WARP_THREADS] = row_sums;
    __syncthreads();
    uint32_t first = threadIdx.x - threadIdx.x % groups.threads;
    uint32_t end = Min::combine<uint32_t>(first + groups.threads, BLOCK_THREADS);
    row_sums = {};
    for (uint32_t warp = first / WARP_THREADS; warp < end / WARP_THREADS; warp++)
        row_sums = vec_add(row_sums, of_warps[parity][warp]);
    return row_sums;
}

/* What a thread reads of a row. It loads the next row's before it works on this one. */
template <typename T, typename Z, int W> struct RowInputs {
    Stored<T, W> dy;
    Stored<Z, W> z;
    Stored<Z, W> dz;
    Vec<2> moments;
    uint32_t token_index;
};

template <typename T, typename Z, int W>
DEVICE RowInputs<T, Z, W> row_inputs(const LayerNormGradientArguments &a, uint32_t row,
                                     uint32_t column)
{
    RowInputs<T, Z, W> inputs = {};
    if (row >= a.mapping.rows)
        return inputs;
    uint32_t index = row * a.mapping.columns + column;
    inputs.dy = load_stored<T, W>(a.dy, index);
    inputs.z = load_stored<Z, W>(a.z, index);
    if (a.dz)
        inputs.dz = load_stored<Z, W>(a.dz, index);
    inputs.moments = load<2>(a.moments + 2 * row);
    inputs.token_index = dropout_token_index(a.dropout, row);
    return inputs;
}

enum { PREFETCH_DISTANCE = 3 }; /* in rows of a group */

template <typename T, typename Z>
DEVICE void row_prefetch(const LayerNormGradientArguments &a, uint32_t row, uint32_t column)
{
    if (row >= a.mapping.rows)
        return;
    uint32_t index = row * a.mapping.columns + column;
    prefetch(static_cast<const T *>(a.dy) + index);
    prefetch(static_cast<const Z *>(a.z) + index);
    if (a.dz)
        prefetch(static_cast<const Z *>(a.dz) + index);
}

/* A thread outside all groups or past the last column has no rows, but still reaches the
 * barriers. */
struct GroupThread {
    uint32_t group;
    uint32_t column;
    uint32_t first_row;
    bool is_active;
};

DEVICE GroupThread group_thread(const RowGroups &groups, const RowMapping &mapping)
{
    uint32_t in_block = threadIdx.x / groups.threads;
    uint32_t group = blockIdx.x / groups.column_tiles * groups.in_block + in_block;
    uint32_t vector =
        blockIdx.x % groups.column_tiles * groups.threads + threadIdx.x % groups.threads;
    uint32_t column = vector * mapping.format.width;
    bool is_active = in_block < groups.in_block && column < mapping.columns;
    return {group, is_active ? column : 0, is_active ? group : mapping.rows, is_active};
}

DEVICE float *group_partials(const LayerNormGradientArguments &a, uint32_t sum, uint32_t group)
{
    return a.partials + ((size_t)sum * a.groups.count + group) * a.mapping.columns;
}

/* The grid is too small to need more than two blocks per SM. */
NORM_KERNEL(layer_norm_gradient, LayerNormGradientArguments, 2, 2)
{
    GroupThread thread = group_thread(a.groups, a.mapping);
    Vec<W> weight = load<W>(a.weight + thread.column);
    uint32_t step = dropout_step(a.dropout);
    float per_column = 1 / (float)a.mapping.columns;
    Vec<W> sums[LAYER_NORM_SUMS] = {};
    RowInputs<T, Z, W> next = row_inputs<T, Z, W>(a, thread.first_row, thread.column);
    for (uint32_t top = 0, parity = 0; top < a.mapping.rows; top += a.groups.count, parity ^= 1) {
        uint32_t row = top + thread.first_row;
        RowInputs<T, Z, W> inputs = next;
        next = row_inputs<T, Z, W>(a, row + a.groups.count, thread.column);
        row_prefetch<T, Z>(a, row + PREFETCH_DISTANCE * a.groups.count, thread.column);
        RowNorm norm = row_norm(inputs.moments, a.epsilon);
        Vec<W> dy = to_float<T, W>(inputs.dy);
        Vec<W> z = standardize(to_float<Z, W>(inputs.z), norm);
        RowSums row_sums = {};
        if (row < a.mapping.rows)
            row_sums =
                a.row_sums ? load<2>(a.row_sums + 2 * row) : row_sums_add(row_sums, dy, weight, z);
        if (!a.row_sums)
            row_sums = group_sum(a.groups, row_sums, parity);
        if (row >= a.mapping.rows)
            continue;

        float mean_g = a.is_rms ? 0.0F : row_sums.at[0] * per_column;
        float mean_gz = row_sums.at[1] * per_column;
        Vec<W> d = to_float<Z, W>(inputs.dz);
        for (int i = 0; i < W; i++) {
            sums[SUM_FOR_WEIGHT].at[i] = fmaf(dy.at[i], z.at[i], sums[SUM_FOR_WEIGHT].at[i]);
            sums[SUM_FOR_NORM_BIAS].at[i] += dy.at[i];
            d.at[i] = fmaf(norm.scale, fmaf(-z.at[i], mean_gz, dy.at[i] * weight.at[i] - mean_g),
                           d.at[i]);
        }
        uint32_t index = row * a.mapping.columns + thread.column;
        store_as<Z>(a.dresidual, index, d);
        d = dropout_vector(a.dropout.parameters, step, inputs.token_index, thread.column, d);
        sums[SUM_FOR_BIAS] = vec_add(sums[SUM_FOR_BIAS], d);
        if (a.dx)
            store_as<T>(a.dx, index, d);
    }
    UNROLLED
    for (uint32_t sum = 0; sum < LAYER_NORM_SUMS; sum++)
        if (thread.is_active && a.sums[sum])
            store(group_partials(a, sum, thread.group) + thread.column, sums[sum]);
}

CUDA_KERNEL(layer_norm_total_kernel, LayerNormGradientArguments)
{
    uint32_t blocks = (a.mapping.columns + TOTAL_COLUMNS - 1) / TOTAL_COLUMNS;
    uint32_t sum = blockIdx.x / blocks;
    if (!a.sums[sum])
        return;
    uint32_t column = blockIdx.x % blocks * TOTAL_COLUMNS + threadIdx.x % TOTAL_COLUMNS;
    double total = 0;
    if (column < a.mapping.columns)
        for (uint32_t group = threadIdx.x / TOTAL_COLUMNS; group < a.groups.count;
             group += BLOCK_THREADS / TOTAL_COLUMNS)
            total += group_partials(a, sum, group)[column];
    total = reduce<Sum, BLOCK_THREADS>(total, TOTAL_COLUMNS);
    if (column < a.mapping.columns && threadIdx.x < TOTAL_COLUMNS)
        a.sums[sum][column] = (float)total;
}
