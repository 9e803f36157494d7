/* The kernels of generation. A row of matvec has K and N. The others have T, or the positions that
 * are seen; then L, H and D; and G as `groups`, which is H by default. */
#include "kernels/decode.h"
#include "tests/kernels/references/references.h"

static void pose_matvec(Problem *problem)
{
    const Case *row = problem->row;
    int64_t k = row->dims[0], n = row->dims[1];
    DataType type = row->type == TYPE_BF16 ? TYPE_BF16 : TYPE_F32;
    problem->parameters = &row->matmul;
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, 1, k));
    problem->in[1] =
        operand_plain(problem, row->matmul.transpose_b ? SHAPE(type, n, k) : SHAPE(type, k, n));
    Shape y = SHAPE(TYPE_F32, 1, n);
    if (row->biased || row->residual)
        problem->in[2] = operand_plain(problem, row->biased ? SHAPE(TYPE_F32, n) : y);
    problem->out[0] = operand_zeros(problem, y);
}

static void solve_matvec(Problem *problem)
{
    const MatmulParameters *matmul = problem->parameters;
    const double *x = problem->in[0].values, *w = problem->in[1].values;
    int64_t inputs = problem->in[0].count, outputs = problem->out[0].count;
    for (int64_t n = 0; n < outputs; n++) {
        double sum = problem->in[2].values ? problem->in[2].values[n] : 0;
        double magnitude = fabs(sum);
        for (int64_t k = 0; k < inputs; k++) {
            double term = x[k] * w[matmul->transpose_b ? n * inputs + k : k * outputs + n];
            term *= matmul->alpha != 0 ? matmul->alpha : 1;
            sum += term;
            magnitude += fabs(term);
        }
        operand_set(&problem->out[0], n, (Estimate){sum, sum_slack(inputs, magnitude)});
    }
}

const Reference matvec_family[] = {
    {KERNEL_MATVEC, .pose = pose_matvec, .solve = solve_matvec, .aliasing = {0, 1 << 2}},
    {0},
};

typedef struct CacheSizes {
    int64_t rows, length, heads, size, groups;
    int64_t q_columns;
    Shape keys, values;
} CacheSizes;

static CacheSizes sizes_of(const Case *row)
{
    CacheSizes s = {row->dims[0], row->dims[1], row->dims[2], .size = row->dims[3]};
    s.groups = row->groups ? row->groups : s.heads;
    s.q_columns = (s.heads + (row->fused ? 2 * s.groups : 0)) * s.size;
    s.keys = SHAPE(TYPE_F32, s.groups, s.length / KEY_BLOCK, s.size, KEY_BLOCK);
    s.values = SHAPE(TYPE_F32, s.groups, s.length, s.size);
    return s;
}

static int64_t key_index(CacheSizes s, int64_t head, int64_t position, int64_t d)
{
    int64_t block = (head * s.length + position) / KEY_BLOCK;
    return (block * s.size + d) * KEY_BLOCK + position % KEY_BLOCK;
}

static int64_t value_index(CacheSizes s, int64_t head, int64_t position, int64_t d)
{
    return (head * s.length + position) * s.size + d;
}

static void pose_cache_store(Problem *problem)
{
    const Case *row = problem->row;
    CacheSizes s = sizes_of(row);
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, s.rows, s.q_columns));
    for (int i = 1; i <= 2 && !row->fused; i++)
        problem->in[i] = operand_plain(problem, SHAPE(TYPE_F32, s.rows, s.groups * s.size));
    problem->in[3] = operand_zeros(problem, SHAPE(TYPE_I32, s.rows));
    for (int64_t t = 0; t < s.rows; t++) {
        bool is_padding = row->ignore_every && t % row->ignore_every == 0;
        problem->in[3].values[t] = is_padding ? NO_TOKEN : (double)(s.length - 1 - t);
    }
    problem->out[0] = operand_updated(problem, operand_plain(problem, s.keys));
    problem->out[1] = operand_updated(problem, operand_plain(problem, s.values));
}

static void solve_cache_store(Problem *problem)
{
    CacheSizes s = sizes_of(problem->row);
    int64_t width = s.groups * s.size;
    for (int part = 0; part < 2; part++) {
        Operand *cache = &problem->out[part];
        memcpy(cache->values, cache->before->values, cache->count * sizeof *cache->values);
        for (int64_t i = 0; i < s.rows * width; i++) {
            int64_t t = i / width, column = i % width, head = column / s.size, d = i % s.size;
            int64_t position = (int64_t)problem->in[3].values[t];
            if (position < 0)
                continue;
            int64_t at = part ? value_index(s, head, position, d) : key_index(s, head, position, d);
            cache->values[at] =
                problem->row->fused
                    ? problem->in[0].values[(t + 1) * s.q_columns - (2 - part) * width + column]
                    : problem->in[1 + part].values[i];
        }
    }
}

const Reference cache_store_family[] = {
    {KERNEL_CACHE_STORE, .pose = pose_cache_store, .solve = solve_cache_store},
    {0},
};

/* The positions that are not seen hold NaN. */
static void pose_cached_attention(Problem *problem)
{
    CacheSizes s = sizes_of(problem->row);
    problem->in[0] = operand_filled(problem, SHAPE(TYPE_F32, 1, s.q_columns));
    problem->in[1] = operand_plain(problem, s.keys);
    problem->in[2] = operand_plain(problem, s.values);
    for (int64_t i = 0; i < problem->in[2].count; i++) {
        int64_t position = i / s.size % s.length;
        if (position < s.rows)
            continue;
        problem->in[1].values[key_index(s, i / s.size / s.length, position, i % s.size)] = NAN;
        problem->in[2].values[i] = NAN;
    }
    problem->in[3] = operand_zeros(problem, SHAPE(TYPE_I32, 1));
    problem->in[3].values[0] = (double)(s.rows - 1);
    problem->out[0] = operand_zeros(problem, SHAPE(TYPE_F32, 1, s.heads * s.size));
}

/* An error in the scores is a relative one in each weight, and again in their sum. */
static void solve_head(Problem *problem, CacheSizes s, int64_t head)
{
    const double *q = problem->in[0].values + head * s.size;
    int64_t cached = head / (s.heads / s.groups);
    double *weights = ARENA_NEW(problem->arena, double, s.rows);
    double total = 0, score_slack = 0;
    for (int64_t j = 0; j < s.rows; j++) {
        double score = 0, magnitude = 0;
        for (int64_t d = 0; d < s.size; d++) {
            double key = problem->in[1].values[key_index(s, cached, j, d)];
            double term = q[d] * key / sqrt((double)s.size);
            score += term;
            magnitude += fabs(term);
        }
        total += weights[j] = exp(score);
        score_slack = fmax(score_slack, sum_slack(s.size, magnitude));
    }
    for (int64_t d = 0; d < s.size; d++) {
        double y = 0, magnitude = 0;
        for (int64_t j = 0; j < s.rows; j++) {
            double term = weights[j] / total * problem->in[2].values[value_index(s, cached, j, d)];
            y += term;
            magnitude += fabs(term);
        }
        operand_set(&problem->out[0], head * s.size + d,
                    (Estimate){y, 2 * (score_slack * magnitude + sum_slack(s.rows, magnitude))});
    }
}

static void solve_cached_attention(Problem *problem)
{
    CacheSizes s = sizes_of(problem->row);
    for (int64_t head = 0; head < s.heads; head++)
        solve_head(problem, s, head);
}

const Reference cached_attention_family[] = {
    {KERNEL_CACHED_ATTENTION, .pose = pose_cached_attention, .solve = solve_cached_attention},
    {0},
};
