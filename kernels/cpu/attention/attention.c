/* Attention and its gradient, on the tiles of attention_tiles.h. */
#include "kernels/cpu/attention/tiles.h"

/* For each query, over the keys so far. */
typedef struct Running {
    float largest[QUERIES];
    float total[QUERIES]; /* of e^(score - largest), which the result is weighted with too */
} Running;

/* Several at a time, or each comparison would wait for the last. */
INLINE Vector largest_score(const float *scores, int64_t stride, int64_t keys)
{
    Vector largest[ABREAST];
    UNROLL
    for (int i = 0; i < ABREAST; i++)
        largest[i] = vector_of(-INFINITY);
    for (int64_t j = 0; j < keys; j += ABREAST) {
        UNROLL
        for (int i = 0; i < ABREAST; i++)
            largest[i] = vector_larger(vector_load(scores + (j + i) * stride, LANES), largest[i]);
    }
    UNROLL
    for (int i = 1; i < ABREAST; i++)
        largest[0] = vector_larger(largest[i], largest[0]);
    return largest[0];
}

static void scale_rows(MatrixView to, Matrix from, const float *factors, int64_t rows, int64_t size)
{
    for (int64_t i = 0; i < rows; i++) {
        Vector factor = vector_of(factors[i]);
        for (int64_t d = 0; d < size; d += LANES)
            typed_store(to.pointer, i * to.stride + d,
                        vector_load(matrix_at(from, i, d), size - d) * factor, size - d);
    }
}

/* e^(scaled score - origin), from key j on. */
INLINE void find_powers(Vector powers[ABREAST], Matrix scores, int64_t j, int64_t column,
                        float scale, Vector origin)
{
    UNROLL
    for (int i = 0; i < ABREAST; i++)
        powers[i] = vector_load(matrix_at(scores, j + i, column), LANES) * scale - origin;
    exponentials(powers, ABREAST);
}

/* Turns a vector of queries' scores into the weights of v. */
static void weigh(Running *running, const Attention *at, Range keys, int64_t column)
{
    const Matrix scores = at->scores;
    const Matrix draws = at->draws;
    const DropoutParameters dropout = at->parameters.dropout;
    const float scale = at->scale;
    const bool pairs = at->pairs;
    Vector before =
        keys.first ? vector_load(running->largest + column, LANES) : vector_of(-INFINITY);
    Vector largest = vector_larger(
        largest_score(scores.data + column, scores.stride, keys.count) * scale, before);
    Vector total = {0};
    for (int64_t j = 0; j < keys.count; j += ABREAST) {
        Vector powers[ABREAST];
        find_powers(powers, scores, j, column, scale, largest);
        UNROLL
        for (int i = 0; i < ABREAST; i += 2) {
            int64_t pair = j / 2 + i / 2;
            total += powers[i] + powers[i + 1];
            if (draws.data) {
                powers[i] *= dropout_factor(draws, dropout, pair, false, column);
                powers[i + 1] *= dropout_factor(draws, dropout, pair, true, column);
            }
            store_weights(scores, pair, column, powers + i, pairs);
        }
    }
    if (keys.first) {
        Vector decay = exponential(before - largest);
        total += decay * vector_load(running->total + column, LANES);
        float decays[LANES];
        vector_store(decays, decay, LANES);
        Matrix y = {matrix_at(at->result, column, 0), at->result.stride};
        scale_rows(view_of(y), y, decays, smaller(LANES, at->queries.count - column), at->size);
    }
    vector_store(running->largest + column, largest, LANES);
    vector_store(running->total + column, total, LANES);
}

static void attend(const Attention *at)
{
    Running running = {0};
    for (AttentionTile tile = {0}; attention_next_tile(&tile, at);) {
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            weigh(&running, at, tile.keys, column);
        attention_combine(at, tile, at->v, at->scores);
    }
    float *logsumexp = at->call->out[1].data;
    float factors[QUERIES];
    for (int64_t i = 0; i < at->queries.count; i++) {
        logsumexp[log_sum_index(at, i)] = running.largest[i] + logf(running.total[i]);
        factors[i] = 1 / running.total[i];
    }
    scale_rows(head_of(at, &at->call->out[0], at->queries.first), at->result, factors,
               at->queries.count, at->size);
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
    while (attention_next_head(&at)) {
        pack_down(at.v, head_of_part(&at, call->in, PART_V, 0), at.rows.count, at.size, at.pairs);
        while (attention_next_queries(&at))
            attend(&at);
    }
}

/* In f32, along and down are the same, and so some of these are matrices of the Attention. */
typedef struct Gradients {
    Matrix dk, dv;                 /* [longest, D] */
    Matrix k;                      /* [longest, D], down */
    Matrix q, dy;                  /* [QUERIES, D], down */
    Matrix dy_across;              /* [D, QUERIES] */
    Matrix dscores;                /* [KEYS, QUERIES], and then down */
    Matrix weights, dscores_along; /* [KEYS, QUERIES], along */
} Gradients;

static Gradients gradients_of(const Attention *at, Scratch *scratch)
{
    int64_t longest = at->parameters.longest;
    Gradients gradients;
    gradients.dk = matrix_new(scratch, longest, at->size);
    gradients.dv = matrix_new(scratch, longest, at->size);
    gradients.k = at->pairs ? matrix_new(scratch, packed_depth(longest, true), at->size) : at->k;
    gradients.q = matrix_new(scratch, packed_depth(QUERIES, at->pairs), at->size);
    gradients.dy = matrix_new(scratch, packed_depth(QUERIES, at->pairs), at->size);
    gradients.dy_across = matrix_new(scratch, packed_depth(at->size, at->pairs), QUERIES);
    gradients.dscores = matrix_new(scratch, KEYS, QUERIES);
    gradients.weights = at->pairs ? matrix_new(scratch, KEYS, QUERIES / 2) : at->scores;
    gradients.dscores_along =
        at->pairs ? matrix_new(scratch, KEYS, QUERIES / 2) : gradients.dscores;
    return gradients;
}

/* dy times y, which is the mean of the probabilities' gradients under those probabilities. It is
 * found for a vector of queries. */
static Vector mean_gradients(MatrixView dy, MatrixView y, int64_t queries, int64_t size)
{
    Vector sums[LANES] = {0};
    for (int64_t i = 0; i < smaller(queries, LANES); i++)
        for (int64_t d = 0; d < size; d += LANES)
            sums[i] =
                vector_multiply_add(typed_load(dy.pointer, i * dy.stride + d, size - d),
                                    typed_load(y.pointer, i * y.stride + d, size - d), sums[i]);
    vectors_transpose(sums);
    UNROLL
    for (int i = 1; i < LANES; i++)
        sums[0] += sums[i];
    return sums[0];
}

/* For a vector of queries, turns scores into the weights of v, and the gradients of those weights
 * into those of the scores. */
static void weigh_again(const Gradients *gradients, const Attention *at, int64_t keys,
                        int64_t column, Vector log_sum, Vector mean)
{
    const Matrix scores = at->scores;
    const Matrix draws = at->draws;
    const Matrix weights = gradients->weights;
    const Matrix dscores = gradients->dscores;
    const DropoutParameters dropout = at->parameters.dropout;
    const float scale = at->scale;
    const bool pairs = NATIVE_BF16 && at->pairs;
    for (int64_t first = 0; first < keys; first += ABREAST) {
        Vector powers[ABREAST];
        Vector dscore[ABREAST];
        find_powers(powers, scores, first, column, scale, log_sum);
        UNROLL
        for (int i = 0; i < ABREAST; i++) {
            int64_t j = first + i;
            int64_t pair = first / 2 + i / 2;
            Vector p = powers[i];
            Vector dp = vector_load(matrix_at(dscores, j, column), LANES);
            Vector weight = p;
            if (draws.data) {
                Vector factor = dropout_factor(draws, dropout, pair, i % 2, column);
                weight *= factor;
                dp *= factor;
            }
            dscore[i] = j < keys ? p * scale * (dp - mean) : vector_of(0);
            typed_store((TypedPointer){matrix_at(weights, j, 0), pairs}, column, weight, LANES);
            if (pairs)
                bf16_store((uint16_t *)matrix_at(gradients->dscores_along, j, 0) + column,
                           dscore[i], LANES);
            if (i % 2)
                store_weights(dscores, pair, column, dscore + i - 1, pairs);
        }
    }
}

/* Sums the rows of `by_query`, down, into those of `by_key`, with weights [key, query], along. */
static void add_to_keys(Matrix by_key, const Attention *at, AttentionTile tile, Matrix weights,
                        Matrix by_query)
{
    int64_t first_to_see = at->parameters.causal ? tile.keys.first : 0;
    int64_t first = packed_depth(tile.first, at->pairs);
    matrix_multiply(&(MicroGemm){
        .y = {matrix_at(by_key, tile.keys.first, 0), by_key.stride},
        .a = {weights.data + first, .row_stride = weights.stride, .depth_stride = 1},
        .b = {matrix_at(by_query, first, 0), by_query.stride},
        .rows = tile.keys.count,
        .columns = at->size,
        .depth = packed_depth(at->queries.count, at->pairs) - first,
        .add = at->queries.first > first_to_see,
        .fetch = at->fetch,
        .pairs = at->pairs,
    });
}

static void store_part_gradient(const Attention *at, int part, Matrix from, Range rows)
{
    MatrixView to = head_of_part(at, at->call->out, part, rows.first);
    typed_copy_rows(to.pointer, to.stride, typed_of_floats(from.data), from.stride, rows.count,
                    at->size);
}

static void attend_backward(const Gradients *gradients, const Attention *at)
{
    const Tensor *in = at->call->in;
    const Range queries = at->queries;
    MatrixView dy = head_of(at, &in[ATTENTION_DY], queries.first);
    MatrixView y = head_of(at, &in[ATTENTION_Y], queries.first);
    pack_down(gradients->q, head_of_part(at, in, PART_Q, queries.first), queries.count, at->size,
              at->pairs);
    pack_down(gradients->dy, dy, queries.count, at->size, at->pairs);
    pack_turned(gradients->dy_across, dy, at->size, queries.count, at->pairs);
    float logsumexp[QUERIES] = {0};
    for (int64_t i = 0; i < queries.count; i++)
        logsumexp[i] = ((const float *)in[ATTENTION_LOGSUMEXP].data)[log_sum_index(at, i)];
    Vector means[QUERIES / LANES] = {0};
    for (int64_t i = 0; i < queries.count; i += LANES)
        means[i / LANES] =
            mean_gradients(view_from(dy, i, 0), view_from(y, i, 0), queries.count - i, at->size);
    for (AttentionTile tile = {0}; attention_next_tile(&tile, at);) {
        attention_compare(gradients->dscores, at, tile, at->v, gradients->dy_across);
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            weigh_again(gradients, at, tile.keys.count, column,
                        vector_load(logsumexp + column, LANES), means[column / LANES]);
        add_to_keys(gradients->dv, at, tile, gradients->weights, gradients->dy);
        add_to_keys(gradients->dk, at, tile, gradients->dscores_along, gradients->q);
        attention_combine(at, tile, gradients->k, gradients->dscores);
    }
    store_part_gradient(at, PART_Q, at->result, queries);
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
        Range keys = {0, at.rows.count};
        pack_along(at.v, head_of_part(&at, call->in, PART_V, 0), at.size, keys.count, at.pairs);
        if (at.pairs)
            pack_down(gradients.k, head_of_part(&at, call->in, PART_K, 0), keys.count, at.size,
                      true);
        while (attention_next_queries(&at))
            attend_backward(&gradients, &at);
        store_part_gradient(&at, PART_K, gradients.dk, keys);
        store_part_gradient(&at, PART_V, gradients.dv, keys);
    }
}

CPU_KERNEL(attention) = {.run = run_attention, .scratch_bytes = attention_scratch_bytes};
CPU_KERNEL(attention_gradient) = {.run = run_attention_gradient,
                                  .scratch_bytes = attention_gradient_scratch_bytes};
