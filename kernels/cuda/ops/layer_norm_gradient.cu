/* With g = dy * weight and z standardized, dy gives z (g - mean(g) - z * mean(g * z)) / deviation.
 * One pass over the rows makes that, the dropout and the sums down the columns; see Crews. Only
 * rows that are too long for a block need a pass before it, for the two means. */
#include "kernels/cuda/ops/layer_norm.cuh"

/* The sums of g and of g * z along a row. */
typedef Pack<2> Trend;

template <int W> DEVICE Trend trend_add(Trend trend, Pack<W> dy, Pack<W> weight, Pack<W> z)
{
    for (int i = 0; i < W; i++) {
        float g = dy.at[i] * weight.at[i];
        trend.at[0] += g;
        trend.at[1] = fmaf(g, z.at[i], trend.at[1]);
    }
    return trend;
}

PACKED_KERNEL(layer_norm_trends, LayerNormGradientArguments)
{
    TeamMember member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows)
        return;
    RowNorm norm = row_norm(load<2>(a.moments + 2 * member.row), a.epsilon);
    Trend trend = {};
    for (uint32_t column = member.first; column < a.teams.columns; column += member.step) {
        uint32_t index = member.row * a.teams.columns + column;
        trend = trend_add(trend, load_as<T, W>(a.dy, index), load<W>(a.weight + column),
                          standardize(load_as<T, W>(a.z, index), norm));
    }
    for (int i = 0; i < 2; i++)
        trend.at[i] = team_reduce<Sum>(a.teams, trend.at[i]);
    if (!member.first)
        store(a.trends + 2 * member.row, trend);
}

/* The sum over each crew. The whole block calls it, with a `turn` that alternates: a warp that
 * runs ahead then writes where none still reads, so one barrier does. */
DEVICE Trend crew_sum(const Crews &crews, Trend trend, uint32_t turn)
{
    for (uint32_t distance = WARP_THREADS / 2; distance; distance /= 2)
        if (distance < crews.threads)
            for (int i = 0; i < 2; i++)
                trend.at[i] += __shfl_xor_sync(0xffffffff, trend.at[i], distance);
    if (crews.threads <= WARP_THREADS)
        return trend;

    __shared__ Trend of_warps[2][BLOCK_WARPS];
    if (leads_warp())
        of_warps[turn][threadIdx.x / WARP_THREADS] = trend;
    __syncthreads();
    uint32_t first = threadIdx.x - threadIdx.x % crews.threads;
    uint32_t end = Smallest::combine<uint32_t>(first + crews.threads, BLOCK_THREADS);
    trend = {};
    for (uint32_t warp = first / WARP_THREADS; warp < end / WARP_THREADS; warp++)
        trend = pack_add(trend, of_warps[turn][warp]);
    return trend;
}

/* What a thread reads of a row. It asks for the next row's before it works on this one. */
template <typename T, int W> struct RowInputs {
    Stored<T, W> dy;
    Stored<T, W> z;
    Stored<T, W> dz;
    Pack<2> moments;
    uint32_t token_index;
};

template <typename T, int W>
DEVICE RowInputs<T, W> row_inputs(const LayerNormGradientArguments &a, uint32_t row,
                                  uint32_t column)
{
    RowInputs<T, W> inputs = {};
    if (row >= a.teams.rows)
        return inputs;
    uint32_t index = row * a.teams.columns + column;
    inputs.dy = load_stored<T, W>(a.dy, index);
    inputs.z = load_stored<T, W>(a.z, index);
    if (a.dz)
        inputs.dz = load_stored<T, W>(a.dz, index);
    inputs.moments = load<2>(a.moments + 2 * row);
    inputs.token_index = dropout_token_index(a.dropout, row);
    return inputs;
}

/* A thread outside the crews or past the last column has no rows, but keeps the barriers. */
struct Hand {
    uint32_t crew;
    uint32_t column;
    uint32_t first_row;
    bool works;
};

DEVICE Hand hand_of_thread(const Crews &crews, const Teams &teams)
{
    uint32_t in_block = threadIdx.x / crews.threads;
    uint32_t crew = blockIdx.x / crews.strips * crews.in_block + in_block;
    uint32_t pack = blockIdx.x % crews.strips * crews.threads + threadIdx.x % crews.threads;
    uint32_t column = pack * teams.packing.width;
    bool works = in_block < crews.in_block && column < teams.columns;
    return {crew, works ? column : 0, works ? crew : teams.rows, works};
}

DEVICE float *crew_partials(const LayerNormGradientArguments &a, uint32_t sum, uint32_t crew)
{
    return a.partials + ((size_t)sum * a.crews.count + crew) * a.teams.columns;
}

/* There are too few blocks to need room for more than two. */
PACKED_FORMS(layer_norm_gradient, LayerNormGradientArguments, 2, 2)
{
    Hand hand = hand_of_thread(a.crews, a.teams);
    Pack<W> weight = load<W>(a.weight + hand.column);
    uint32_t step = dropout_step(a.dropout);
    Pack<W> sums[LAYER_NORM_SUMS] = {};
    RowInputs<T, W> next = row_inputs<T, W>(a, hand.first_row, hand.column);
    for (uint32_t top = 0, turn = 0; top < a.teams.rows; top += a.crews.count, turn ^= 1) {
        uint32_t row = top + hand.first_row;
        RowInputs<T, W> inputs = next;
        next = row_inputs<T, W>(a, row + a.crews.count, hand.column);
        RowNorm norm = row_norm(inputs.moments, a.epsilon);
        Pack<W> dy = widen<T, W>(inputs.dy);
        Pack<W> z = standardize(widen<T, W>(inputs.z), norm);
        Trend trend = {};
        if (row < a.teams.rows)
            trend = a.trends ? load<2>(a.trends + 2 * row) : trend_add(trend, dy, weight, z);
        if (!a.trends)
            trend = crew_sum(a.crews, trend, turn);
        if (row >= a.teams.rows)
            continue;

        float level = trend.at[0] / (float)a.teams.columns;
        float tilt = trend.at[1] / (float)a.teams.columns;
        Pack<W> d = widen<T, W>(inputs.dz);
        for (int i = 0; i < W; i++) {
            sums[SUM_FOR_WEIGHT].at[i] = fmaf(dy.at[i], z.at[i], sums[SUM_FOR_WEIGHT].at[i]);
            sums[SUM_FOR_NORM_BIAS].at[i] += dy.at[i];
            d.at[i] =
                fmaf(norm.scale, fmaf(-z.at[i], tilt, dy.at[i] * weight.at[i] - level), d.at[i]);
        }
        uint32_t index = row * a.teams.columns + hand.column;
        store_as<T>(a.dresidual, index, d);
        d = dropout_pack(a.dropout.parameters, step, inputs.token_index, hand.column, d);
        sums[SUM_FOR_BIAS] = pack_add(sums[SUM_FOR_BIAS], d);
        if (a.dx)
            store_as<T>(a.dx, index, d);
    }
    UNROLLED
    for (uint32_t sum = 0; sum < LAYER_NORM_SUMS; sum++)
        if (hand.works && a.sums[sum])
            store(crew_partials(a, sum, hand.crew) + hand.column, sums[sum]);
}

CUDA_KERNEL(layer_norm_total_kernel, LayerNormGradientArguments)
{
    uint32_t blocks = (a.teams.columns + TOTAL_COLUMNS - 1) / TOTAL_COLUMNS;
    uint32_t sum = blockIdx.x / blocks;
    uint32_t column = blockIdx.x % blocks * TOTAL_COLUMNS + threadIdx.x % TOTAL_COLUMNS;
    double total = 0;
    if (column < a.teams.columns)
        for (uint32_t crew = threadIdx.x / TOTAL_COLUMNS; crew < a.crews.count;
             crew += BLOCK_THREADS / TOTAL_COLUMNS)
            total += crew_partials(a, sum, crew)[column];
    total = reduce<Sum, BLOCK_THREADS>(total, TOTAL_COLUMNS);
    if (column < a.teams.columns && threadIdx.x < TOTAL_COLUMNS)
        a.sums[sum][column] = (float)total;
}
