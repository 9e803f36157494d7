/* Layer norm, after an optional bias, dropout and residual. A warp or block takes a row. Each
 * thread caches its first vectors in registers, which is all of them in most rows of up to 16
 * KiB. */
#include "kernels/cuda/ops/layer_norm.cuh"

enum { CACHED_VECTORS = 4 };

/* A thread's share of the row that is normalized. */
template <typename T, int W> struct CachedRow {
    Stored<T, W> cached[CACHED_VECTORS];
    const void *rest;
    uint32_t start; /* of the row */
    uint32_t columns;
    RowThread thread;
};

template <typename T, int W>
DEVICE CachedRow<T, W> row_load(const void *tensor, const RowMapping &mapping, RowThread thread)
{
    CachedRow<T, W> row = {{}, tensor, thread.row * mapping.columns, mapping.columns, thread};
    UNROLLED
    for (uint32_t i = 0; i < CACHED_VECTORS; i++) {
        uint32_t column = thread.first + i * thread.step;
        if (column < row.columns)
            row.cached[i] = load_stored<T, W>(tensor, row.start + column);
    }
    return row;
}

/* Calls visit(column, values) for each of the thread's vectors. */
template <typename T, int W, typename Visit>
DEVICE void row_visit(const CachedRow<T, W> &row, Visit visit)
{
    uint32_t column = row.thread.first;
    UNROLLED
    for (uint32_t i = 0; i < CACHED_VECTORS; i++, column += row.thread.step)
        if (column < row.columns)
            visit(column, to_float<T, W>(row.cached[i]));
    for (; column < row.columns; column += row.thread.step)
        visit(column, load_as<T, W>(row.rest, row.start + column));
}

/* Turns the row from the residual into z, and stores it. */
template <typename T, typename Z, int W>
DEVICE void row_add_branch(CachedRow<Z, W> &row, const LayerNormArguments &a)
{
    CachedRow<T, W> branches = row_load<T, W>(a.x, a.mapping, row.thread);
    uint32_t step = dropout_step(a.dropout);
    uint32_t token_index = dropout_token_index(a.dropout, row.thread.row);
    auto add = [&](uint32_t column, Stored<T, W> x, Stored<Z, W> residual) {
        Vec<W> branch = to_float<T, W>(x);
        if (a.bias)
            branch = vec_add(branch, load<W>(a.bias + column));
        branch = dropout_vector(a.dropout.parameters, step, token_index, column, branch);
        Stored<Z, W> z = to_stored<Z>(vec_add(to_float<Z, W>(residual), branch));
        store_stored<Z, W>(a.z, row.start + column, z);
        return z;
    };
    uint32_t column = row.thread.first;
    UNROLLED
    for (uint32_t i = 0; i < CACHED_VECTORS; i++, column += row.thread.step)
        if (column < row.columns)
            row.cached[i] = add(column, branches.cached[i], row.cached[i]);
    for (; column < row.columns; column += row.thread.step)
        add(column, load_stored<T, W>(a.x, row.start + column),
            load_stored<Z, W>(a.residual, row.start + column));
    row.rest = a.z;
}

/* The mean and the variance. The second pass sums deviations from the first pass's mean, and
 * corrects it. */
template <typename T, int W>
DEVICE Vec<2> row_moments(const CachedRow<T, W> &row, const RowMapping &mapping, bool is_rms)
{
    float columns = (float)mapping.columns;
    float sum = 0;
    row_visit(row, [&](uint32_t, Vec<W> x) {
        for (int i = 0; i < W; i++)
            sum += x.at[i];
    });
    float pivot = is_rms ? 0.0F : row_reduce<Sum>(mapping, sum) / columns;

    float differences = 0;
    float squares = 0;
    row_visit(row, [&](uint32_t, Vec<W> x) {
        for (int i = 0; i < W; i++) {
            float difference = x.at[i] - pivot;
            differences += difference;
            squares = fmaf(difference, difference, squares);
        }
    });
    float offset = is_rms ? 0.0F : row_reduce<Sum>(mapping, differences) / columns;
    float variance = fmaf(-offset, offset, row_reduce<Sum>(mapping, squares) / columns);
    return {{pivot + offset, variance < 0 ? 0.0F : variance}};
}

NORM_KERNEL(layer_norm, LayerNormArguments, 4, 3)
{
    RowThread thread = row_thread(a.mapping);
    if (thread.row >= a.mapping.rows)
        return;
    CachedRow<Z, W> row = row_load<Z, W>(a.residual ? a.residual : a.x, a.mapping, thread);
    if (a.residual)
        row_add_branch<T>(row, a);
    Vec<2> moments = row_moments(row, a.mapping, a.is_rms);
    if (!thread.first)
        store(a.moments + 2 * thread.row, moments);
    RowNorm norm = row_norm(moments, a.epsilon);
    row_visit(row, [&](uint32_t column, Vec<W> x) {
        Vec<W> y = standardize(x, norm);
        Vec<W> weight = load<W>(a.weight + column);
        Vec<W> norm_bias = a.is_rms ? Vec<W>{} : load<W>(a.norm_bias + column);
        for (int i = 0; i < W; i++)
            y.at[i] = fmaf(y.at[i], weight.at[i], norm_bias.at[i]);
        store_as<T>(a.y, row.start + column, y);
    });
}
