/* Layer norm, after an optional bias, dropout and residual. A team takes a row. Each thread holds
 * its first packs in registers, which is all of them in most rows of up to 16 KiB. */
#include "kernels/cuda/ops/layer_norm.cuh"

enum { HELD_PACKS = 4 };

/* A thread's share of the row that is normalized. */
template <typename T, int W> struct HeldRow {
    Stored<T, W> held[HELD_PACKS];
    const void *rest;
    uint32_t start; /* of the row */
    uint32_t columns;
    TeamMember member;
};

template <typename T, int W>
DEVICE HeldRow<T, W> row_hold(const void *tensor, const Teams &teams, TeamMember member)
{
    HeldRow<T, W> row = {{}, tensor, member.row * teams.columns, teams.columns, member};
    UNROLLED
    for (uint32_t i = 0; i < HELD_PACKS; i++) {
        uint32_t column = member.first + i * member.step;
        if (column < row.columns)
            row.held[i] = load_stored<T, W>(tensor, row.start + column);
    }
    return row;
}

/* Calls visit(column, values) for each of the thread's packs. */
template <typename T, int W, typename Visit>
DEVICE void row_visit(const HeldRow<T, W> &row, Visit visit)
{
    uint32_t column = row.member.first;
    UNROLLED
    for (uint32_t i = 0; i < HELD_PACKS; i++, column += row.member.step)
        if (column < row.columns)
            visit(column, widen<T, W>(row.held[i]));
    for (; column < row.columns; column += row.member.step)
        visit(column, load_as<T, W>(row.rest, row.start + column));
}

/* Turns the row from x into z, and stores it. */
template <typename T, int W>
DEVICE void row_add_residual(HeldRow<T, W> &row, const LayerNormArguments &a)
{
    HeldRow<T, W> residuals = row_hold<T, W>(a.residual, a.teams, row.member);
    uint32_t step = dropout_step(a.dropout);
    uint32_t token_index = dropout_token_index(a.dropout, row.member.row);
    auto add = [&](uint32_t column, Stored<T, W> x, Stored<T, W> residual) {
        Pack<W> branch = pack_add(widen<T, W>(x), load<W>(a.bias + column));
        branch = dropout_pack(a.dropout.parameters, step, token_index, column, branch);
        Stored<T, W> z = narrow<T>(pack_add(widen<T, W>(residual), branch));
        store_stored<T, W>(a.z, row.start + column, z);
        return z;
    };
    uint32_t column = row.member.first;
    UNROLLED
    for (uint32_t i = 0; i < HELD_PACKS; i++, column += row.member.step)
        if (column < row.columns)
            row.held[i] = add(column, row.held[i], residuals.held[i]);
    for (; column < row.columns; column += row.member.step)
        add(column, load_stored<T, W>(a.x, row.start + column),
            load_stored<T, W>(a.residual, row.start + column));
    row.rest = a.z;
}

/* The mean and the variance. The second pass sums about the first one's mean, and mends it. */
template <typename T, int W>
DEVICE Pack<2> row_moments(const HeldRow<T, W> &row, const Teams &teams)
{
    float columns = (float)teams.columns;
    float sum = 0;
    row_visit(row, [&](uint32_t, Pack<W> x) {
        for (int i = 0; i < W; i++)
            sum += x.at[i];
    });
    float pivot = team_reduce<Sum>(teams, sum) / columns;

    float differences = 0;
    float squares = 0;
    row_visit(row, [&](uint32_t, Pack<W> x) {
        for (int i = 0; i < W; i++) {
            float difference = x.at[i] - pivot;
            differences += difference;
            squares = fmaf(difference, difference, squares);
        }
    });
    float offset = team_reduce<Sum>(teams, differences) / columns;
    float variance = fmaf(-offset, offset, team_reduce<Sum>(teams, squares) / columns);
    return {{pivot + offset, variance < 0 ? 0.0F : variance}};
}

PACKED_KERNEL(layer_norm, LayerNormArguments)
{
    TeamMember member = member_of_thread(a.teams);
    if (member.row >= a.teams.rows)
        return;
    HeldRow<T, W> row = row_hold<T, W>(a.x, a.teams, member);
    if (a.residual)
        row_add_residual(row, a);
    Pack<2> moments = row_moments(row, a.teams);
    if (!member.first)
        store(a.moments + 2 * member.row, moments);
    RowNorm norm = row_norm(moments, a.epsilon);
    row_visit(row, [&](uint32_t column, Pack<W> x) {
        Pack<W> y = standardize(x, norm);
        Pack<W> weight = load<W>(a.weight + column);
        Pack<W> norm_bias = load<W>(a.norm_bias + column);
        for (int i = 0; i < W; i++)
            y.at[i] = fmaf(y.at[i], weight.at[i], norm_bias.at[i]);
        store_as<T>(a.y, row.start + column, y);
    });
}
