/* Attention, one query of one head at a time. */
#include "tests/kernels/references/references.h"
#include "tests/kernels/runner.h"

enum { Q, K, V };

/* Exponentials that underflow, after the products and sums that they go through. */
#define VANISHING_SLACK (0x1p20 * UNDERFLOW_SLACK)

typedef struct Query {
    int64_t first; /* the row of its sequence's first key */
    int64_t row, head, keys;
    const double *keep;
    double *probabilities;
    double blur; /* their relative slack in f32 */
    Estimate log_sum;
} Query;

/* Where one head of one row of q, k or v lies, or of their gradients. */
static Operand head_of(const Case *row, const Operand parts[3], int part, int64_t token,
                       int64_t head)
{
    int64_t heads = part == Q ? row->dims[2] : case_key_heads(row);
    int64_t width = heads * row->dims[3], at = head / (row->dims[2] / heads) * row->dims[3];
    at += row->fused ? (3 * token + part) * width : token * width;
    const Operand *whole = &parts[row->fused ? 0 : part];
    return (Operand){.values = whole->values + at, .slack = whole->slack + at};
}

static void pose_sequences(Problem *problem, int64_t tokens)
{
    const Case *row = problem->row;
    Operand *spans = &problem->in[ATTENTION_SPANS],
            *token_indices = &problem->in[ATTENTION_TOKEN_INDICES];
    problem->in[ATTENTION_PLACE] = place_operand(problem);
    const MicroBatchHeader *place = problem->in[ATTENTION_PLACE].record;
    *spans = operand_zeros(problem, SHAPE(TYPE_I32, row->dims[0], 2));
    *token_indices = operand_zeros(problem, SHAPE(TYPE_I32, tokens));
    for (int64_t n = 0, first = 0; n < row->dims[0]; n++) {
        spans->values[2 * n] = (double)first;
        spans->values[2 * n + 1] = row->lengths[n];
        assert_in_range(row->lengths[n], 0, smaller(row->dims[1], tokens - first));
        for (int64_t i = 0; i < row->lengths[n]; i++)
            token_indices->values[first + i] =
                (double)((place->first_sample + n) * row->dims[1] + i);
        first += row->packed ? row->lengths[n] : row->dims[1];
    }
}

static void pose_mask(Problem *problem, int64_t tokens)
{
    const AttentionParameters *parameters = problem->parameters;
    int64_t heads = parameters->heads, longest = parameters->longest;
    problem->keep = operand_zeros(problem, SHAPE(TYPE_F64, tokens, heads, longest)).values;
    for (int64_t i = 0; i < tokens * heads * longest; i++)
        problem->keep[i] =
            dropout_factor(&parameters->dropout, &problem->in[ATTENTION_PLACE],
                           &problem->in[ATTENTION_TOKEN_INDICES], i / longest / heads,
                           i / longest % heads * MAX_SEQUENCE + i % longest);
}

/* The row's fill and scale are those of q. */
static void pose_attention(Problem *problem)
{
    const Case *row = problem->row;
    int64_t heads = row->dims[2], width = heads * row->dims[3];
    int64_t tokens = row->packed ? row->packed : row->dims[0] * row->dims[1];
    Shape shape = SHAPE(case_type(row), tokens, width);
    SET_PARAMETERS(problem, AttentionParameters, dropout_for(row), (int32_t)heads,
                   (int32_t)row->dims[1], row->causal);
    problem->in[Q] =
        operand_plain(problem, SHAPE(shape.type, tokens, row->fused ? 3 * width : width));
    for (int part = K; part <= V && !row->fused; part++)
        problem->in[part] =
            operand_plain(problem, SHAPE(shape.type, tokens, case_key_heads(row) * row->dims[3]));
    Operand q = operand_filled(problem, shape);
    for (int64_t t = 0; t < tokens; t++)
        memcpy(head_of(row, problem->in, Q, t, 0).values, q.values + t * width,
               width * sizeof(double));
    pose_sequences(problem, tokens);
    pose_mask(problem, tokens);
    if (row->unindexed)
        problem->in[ATTENTION_TOKEN_INDICES] = (Operand){0};
    problem->out[0] = operand_zeros(problem, shape);
    problem->out[1] = operand_zeros(problem, SHAPE(TYPE_F32, tokens, heads));
    problem->nan_spreads = true;
}

/* The slack holds the sum of the terms' magnitudes. */
static Estimate dot(const double *a, const double *b, int64_t count)
{
    Estimate sum = {0, 0};
    for (int64_t i = 0; i < count; i++) {
        sum.value += a[i] * b[i];
        sum.slack += fabs(a[i] * b[i]);
    }
    return sum;
}

static void solve_softmax(Query *query, const Problem *problem)
{
    const Case *row = problem->row;
    int64_t size = row->dims[3];
    const double *q = head_of(row, problem->in, Q, query->row, query->head).values;
    double *p = query->probabilities, largest = -INFINITY, magnitude = 0, total = 0;
    for (int64_t j = 0; j < query->keys; j++) {
        Estimate score =
            dot(q, head_of(row, problem->in, K, query->first + j, query->head).values, size);
        p[j] = score.value / sqrt((double)size);
        largest = fmax(largest, p[j]);
        magnitude = fmax(magnitude, score.slack / sqrt((double)size));
    }
    for (int64_t j = 0; j < query->keys; j++)
        total += exp(p[j] - largest);
    for (int64_t j = 0; j < query->keys; j++)
        p[j] = exp(p[j] - largest) / total;
    /* exp() turns the error of a score into a relative one, and log() turns it back. */
    double score_slack = sum_slack(size, magnitude);
    query->log_sum = (Estimate){largest + log(total), score_slack + sum_slack(query->keys, 1) +
                                                          rounding_slack(log(total))};
    query->blur = score_slack + query->log_sum.slack;
}

static void for_each_query(Problem *problem, void (*solve)(Problem *, const Query *))
{
    const Case *row = problem->row;
    int64_t longest = row->dims[1], heads = row->dims[2];
    Query query = {.probabilities = ARENA_NEW(problem->arena, double, longest)};
    for (int64_t n = 0; n < row->dims[0]; n++) {
        query.first = (int64_t)problem->in[ATTENTION_SPANS].values[2 * n];
        for (int64_t i = 0; i < row->lengths[n] * heads; i++) {
            query.row = query.first + i / heads;
            query.head = i % heads;
            query.keys = row->causal ? i / heads + 1 : row->lengths[n];
            query.keep = problem->keep + (query.row * heads + query.head) * longest;
            solve_softmax(&query, problem);
            solve(problem, &query);
        }
    }
}

/* sums += weight * vector, as one term of a sum over a sequence. */
static void add_weighted(Operand sums, const Case *row, Estimate weight, const double *vector)
{
    double slack = weight.slack + sum_slack(row->dims[1], fabs(weight.value));
    for (int64_t d = 0; d < row->dims[3]; d++) {
        sums.values[d] += weight.value * vector[d];
        sums.slack[d] += slack * fabs(vector[d]) + VANISHING_SLACK;
    }
}

/* bf16 may round it before dropout and after. */
static Estimate kept_probability(const Case *row, const Query *query, int64_t j)
{
    double p = query->probabilities[j] * query->keep[j];
    return (Estimate){p, p * query->blur + 2 * low_precision_slack(row, p)};
}

static void solve_query(Problem *problem, const Query *query)
{
    const Case *row = problem->row;
    int64_t at = query->row * row->dims[2] + query->head, size = row->dims[3];
    Operand y = {.values = problem->out[0].values + at * size,
                 .slack = problem->out[0].slack + at * size};
    for (int64_t j = 0; j < query->keys; j++)
        add_weighted(y, row, kept_probability(row, query, j),
                     head_of(row, problem->in, V, query->first + j, query->head).values);
    operand_set(&problem->out[1], at, query->log_sum);
}

static void solve_attention(Problem *problem)
{
    for_each_query(problem, solve_query);
}

static void take_forward_results(Problem *problem)
{
    problem->in[ATTENTION_Y] = operand_stored(problem, &problem->forward->out[0]);
    problem->in[ATTENTION_LOGSUMEXP] = operand_stored(problem, &problem->forward->out[1]);
}

static void pose_attention_gradient(Problem *problem)
{
    const Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->keep = forward->keep;
    problem->nan_spreads = true;
    memcpy(problem->in, forward->in, ATTENTION_Y * sizeof(Operand));
    problem->in[Q] = operand_stored(problem, &forward->in[Q]); /* a copy to spoil */
    take_forward_results(problem);
    Operand *dy = &problem->in[ATTENTION_DY];
    *dy = operand_plain(problem, forward->out[0].shape);
    for (int64_t i = 0; !problem->row->unindexed && i < dy->count; i++) {
        if (problem->in[ATTENTION_TOKEN_INDICES].values[i / shape_columns(dy->shape)] == 0)
            dy->values[i] = 0; /* in padding */
    }
    for (int part = Q; part <= V && operand_is_present(&forward->in[part]); part++)
        problem->out[part] = operand_zeros(problem, forward->in[part].shape);
}

/* The gradient of key j's probability before dropout. */
static Estimate probability_gradient(const Problem *problem, const Query *query, const double *dy,
                                     int64_t j)
{
    const Case *row = problem->row;
    const double *v = head_of(row, problem->in, V, query->first + j, query->head).values;
    Estimate sum = dot(dy, v, row->dims[3]);
    double slack = sum_slack(row->dims[3], sum.slack) + low_precision_slack(row, fabs(sum.value));
    return (Estimate){sum.value * query->keep[j], slack * query->keep[j]};
}

/* The mean of those under the probabilities. It is also dy . y, for which y has been rounded. */
static Estimate mean_gradient(const Problem *problem, const Query *query, const double *dy,
                              const double *y)
{
    const Case *row = problem->row;
    double magnitude = dot(dy, y, row->dims[3]).slack;
    Estimate mean = {0, sum_slack(row->dims[3], magnitude) + low_precision_slack(row, magnitude)};
    for (int64_t j = 0; j < query->keys; j++) {
        Estimate dp = probability_gradient(problem, query, dy, j);
        mean.value += query->probabilities[j] * dp.value;
        mean.slack += query->probabilities[j] * (dp.slack + query->blur * fabs(dp.value));
    }
    return mean;
}

/* A term of dk or dv. Where heads share them, each head's sum may be rounded. */
static Estimate shared_term(const Case *row, Estimate weight)
{
    if (case_key_heads(row) < row->dims[2])
        weight.slack += low_precision_slack(row, fabs(weight.value));
    return weight;
}

static void solve_query_gradient(Problem *problem, const Query *query)
{
    const Case *row = problem->row;
    int64_t head = query->head, at = (query->row * row->dims[2] + head) * row->dims[3];
    const double *dy = problem->in[ATTENTION_DY].values + at;
    Estimate mean = mean_gradient(problem, query, dy, problem->in[ATTENTION_Y].values + at);
    for (int64_t j = 0; j < query->keys; j++) {
        int64_t key = query->first + j;
        Estimate dp = probability_gradient(problem, query, dy, j);
        double weight = query->probabilities[j] / sqrt((double)row->dims[3]);
        double value = weight * (dp.value - mean.value);
        Estimate ds = {value, weight * (dp.slack + mean.slack) + fabs(value) * query->blur +
                                  2 * low_precision_slack(row, fabs(value))};
        add_weighted(head_of(row, problem->out, Q, query->row, head), row, ds,
                     head_of(row, problem->in, K, key, head).values);
        add_weighted(head_of(row, problem->out, K, key, head), row, shared_term(row, ds),
                     head_of(row, problem->in, Q, query->row, head).values);
        add_weighted(head_of(row, problem->out, V, key, head), row,
                     shared_term(row, kept_probability(row, query, j)), dy);
    }
}

static void solve_attention_gradient(Problem *problem)
{
    for_each_query(problem, solve_query_gradient);
    if (problem->row->spoil != 0)
        return; /* the forward problem has another q */
    for (int part = Q; part <= V && operand_is_present(&problem->out[part]); part++)
        problem_check_gradient(&problem->out[part], problem->forward, solve_attention, part,
                               &problem->in[ATTENTION_DY]);
}

static void solve_afresh(Problem *problem)
{
    for (int i = 0; i < MAX_OUTPUTS && operand_is_present(&problem->out[i]); i++)
        problem->out[i] = operand_zeros(problem, problem->out[i].shape);
    problem->reference->solve(problem);
}

void attention_solve_again(Problem *problem)
{
    if (problem->forward) {
        solve_afresh(problem->forward);
        take_forward_results(problem);
    }
    solve_afresh(problem);
}

const Reference attention_family[] = {
    {KERNEL_ATTENTION, .pose = pose_attention, .solve = solve_attention, .probe = attention_probe,
     .takes_bf16 = true},
    {KERNEL_ATTENTION_GRADIENT, .pose = pose_attention_gradient, .solve = solve_attention_gradient,
     .probe = attention_probe},
    {0},
};
