/* Attention and its gradient, on the tiles of attention_tiles.h. */
#include "kernels/cpu/vector/attention_tiles.h"
#include "kernels/cpu/vector/exponential.h"

/* For each query, over the keys so far. */
typedef struct Running {
    float largest[QUERIES];
    float total[QUERIES]; /* of e^(score - largest), which result_across is weighted with too */
} Running;

/* Four at a time, or each comparison would wait for the last. */
INLINE Vector largest_score(Vector largest, const float *scores, int64_t stride, int64_t keys)
{
    Vector four[4] = {largest, largest, largest, largest};
    for (int64_t j = 0; j < keys; j += 4) {
        UNROLL
        for (int i = 0; i < 4; i++)
            four[i] = vector_larger(vector_load(scores + smaller(j + i, keys - 1) * stride, LANES),
                                    four[i]);
    }
    return vector_larger(vector_larger(four[0], four[1]), vector_larger(four[2], four[3]));
}

/* Turns a vector of queries' scores into the weights of v. */
static void weigh(Running *running, const Attention *at, Range keys, int64_t column)
{
    const Matrix scores = at->scores;
    const Matrix factors = at->factors;
    Vector before =
        keys.first ? vector_load(running->largest + column, LANES) : vector_of(-INFINITY);
    Vector largest = largest_score(before, scores.data + column, scores.stride, keys.count);
    Vector total = {0};
    for (int64_t j = 0; j < keys.count; j++) {
        Vector power = exponential(vector_load(matrix_at(scores, j, column), LANES) - largest);
        total += power;
        if (factors.data)
            power *= vector_load(matrix_at(factors, j, column), LANES);
        vector_store(matrix_at(scores, j, column), power, LANES);
    }
    if (keys.first) {
        Vector decay = exponential(before - largest);
        total += decay * vector_load(running->total + column, LANES);
        const Matrix y = at->result_across;
        for (int64_t d = 0, size = at->size; d < size; d++)
            vector_store(matrix_at(y, d, column),
                         vector_load(matrix_at(y, d, column), LANES) * decay, LANES);
    }
    vector_store(running->largest + column, largest, LANES);
    vector_store(running->total + column, total, LANES);
}

static void attend(const Attention *at)
{
    Running running = {0};
    for (Tile tile = {0}; attention_next_tile(&tile, at);) {
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            weigh(&running, at, tile.keys, column);
        attention_combine(at, tile, at->v, at->scores);
    }
    float *log_sums = at->call->out[1].data;
    float factors[QUERIES];
    for (int64_t i = 0; i < at->queries.count; i++) {
        log_sums[log_sum_index(at, i)] = running.largest[i] + logf(running.total[i]);
        factors[i] = 1 / running.total[i];
    }
    attention_store(head_of(at, &at->call->out[0]), at, factors);
}

static int64_t attention_scratch_bytes(const Call *call)
{
    Scratch scratch = {0};
    attention_of(call, &scratch);
    return scratch.bytes;
}

static void run_attention(const Call *call, void *scratch)
{
    Attention at = attention_of(call, &(Scratch){.base = scratch});
    while (attention_next_head(&at))
        while (attention_next_queries(&at))
            attend(&at);
}

typedef struct Gradients {
    Matrix dk, dv;    /* [longest, D] */
    Matrix dy;        /* [QUERIES, D] */
    Matrix dy_across; /* its transpose */
    Matrix dscores;   /* [KEYS, QUERIES] */
} Gradients;

static Gradients gradients_of(const Attention *at, Scratch *scratch)
{
    Gradients gradients;
    gradients.dk = matrix_new(scratch, at->parameters.longest, at->size);
    gradients.dv = matrix_new(scratch, at->parameters.longest, at->size);
    gradients.dy = matrix_new(scratch, QUERIES, at->size);
    gradients.dy_across = matrix_new(scratch, at->size, QUERIES);
    gradients.dscores = matrix_new(scratch, KEYS, QUERIES);
    return gradients;
}

/* dy times y, which is the mean of the probabilities' gradients under those probabilities. */
static float mean_gradient(const Attention *at, const float *dy, Flow y)
{
    Vector sums = {0};
    for (int64_t d = 0; d < at->size; d += LANES)
        sums = vector_multiply_add(vector_load(dy + d, at->size - d), flow_load(y, d, at->size - d),
                                   sums);
    float sum = 0;
    UNROLL
    for (int i = 0; i < LANES; i++)
        sum += sums[i];
    return sum;
}

/* For a vector of queries, turns scores into the weights of v, and the gradients of those weights
 * into those of the scores. */
static void weigh_again(Matrix dscores, const Attention *at, int64_t keys, int64_t column,
                        Vector log_sum, Vector mean)
{
    const Matrix scores = at->scores;
    const Matrix factors = at->factors;
    for (int64_t j = 0; j < keys; j++) {
        Vector p = exponential(vector_load(matrix_at(scores, j, column), LANES) - log_sum);
        Vector dp = vector_load(matrix_at(dscores, j, column), LANES);
        Vector weight = p;
        if (factors.data) {
            Vector factor = vector_load(matrix_at(factors, j, column), LANES);
            weight *= factor;
            dp *= factor;
        }
        vector_store(matrix_at(scores, j, column), weight, LANES);
        vector_store(matrix_at(dscores, j, column), p * (dp - mean), LANES);
    }
}

/* Sums the rows of `by_query` into those of `by_key`, with weights [key, query]. */
static void add_to_keys(Matrix by_key, const Attention *at, Tile tile, Matrix weights,
                        Matrix by_query)
{
    int64_t first_to_see = at->parameters.causal ? tile.keys.first : 0;
    matrix_multiply(&(Product){
        .y = {matrix_at(by_key, tile.keys.first, 0), by_key.stride},
        .a = {weights.data + tile.first, .row_stride = weights.stride, .depth_stride = 1},
        .b = {matrix_at(by_query, tile.first, 0), by_query.stride},
        .rows = tile.keys.count,
        .columns = at->size,
        .depth = at->queries.count - tile.first,
        .add = at->queries.first > first_to_see,
        .fetch = at->fetch,
    });
}

static void attend_backward(const Gradients *gradients, const Attention *at)
{
    const Tensor *in = at->call->in;
    head_load(gradients->dy, at, head_of(at, &in[ATTENTION_DY]), at->queries);
    attention_turn(gradients->dy_across, at, gradients->dy);
    Head y = head_of(at, &in[ATTENTION_Y]);
    float log_sums[QUERIES] = {0};
    float means[QUERIES] = {0};
    float factors[QUERIES];
    for (int64_t i = 0; i < at->queries.count; i++) {
        log_sums[i] = ((const float *)in[ATTENTION_LOG_SUMS].data)[log_sum_index(at, i)];
        means[i] = mean_gradient(at, matrix_at(gradients->dy, i, 0),
                                 flow_from(y.flow, (at->queries.first + i) * y.stride));
        factors[i] = at->scale;
    }
    for (Tile tile = {0}; attention_next_tile(&tile, at);) {
        attention_compare(gradients->dscores, at, tile, at->v, gradients->dy_across);
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            weigh_again(gradients->dscores, at, tile.keys.count, column,
                        vector_load(log_sums + column, LANES), vector_load(means + column, LANES));
        add_to_keys(gradients->dv, at, tile, at->scores, gradients->dy);
        add_to_keys(gradients->dk, at, tile, gradients->dscores, at->q);
        attention_combine(at, tile, at->k, gradients->dscores);
    }
    attention_store(head_of_part(at, at->call->out, PART_Q), at, factors);
}

static int64_t attention_gradient_scratch_bytes(const Call *call)
{
    Scratch scratch = {0};
    Attention at = attention_of(call, &scratch);
    gradients_of(&at, &scratch);
    return scratch.bytes;
}

static void run_attention_gradient(const Call *call, void *memory)
{
    Scratch scratch = {.base = memory};
    Attention at = attention_of(call, &scratch);
    Gradients gradients = gradients_of(&at, &scratch);
    while (attention_next_head(&at)) {
        while (attention_next_queries(&at))
            attend_backward(&gradients, &at);
        Range keys = {0, at.rows.count};
        head_store(head_of_part(&at, call->out, PART_K), &at, gradients.dk, keys);
        head_store(head_of_part(&at, call->out, PART_V), &at, gradients.dv, keys);
    }
}

CPU_KERNEL(attention) = {.run = run_attention, .scratch_bytes = attention_scratch_bytes};
CPU_KERNEL(attention_gradient) = {.run = run_attention_gradient,
                                  .scratch_bytes = attention_gradient_scratch_bytes};
