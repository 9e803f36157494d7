/* Attention and its gradient, in the manner of FlashAttention, on the tiles of tiles.h. */
#include "base/portable_math.h"
#include "kernels/cpu/attention/tiles.h"

/* The state of an online softmax for each query, over the keys so far. */
typedef struct OnlineSoftmax {
    float largest[QUERIES];
    float total[QUERIES]; /* of e^(score - largest), which the result is weighted with too */
} OnlineSoftmax;

/* Several maxima are interleaved, or each comparison would wait for the last. */
INLINE Vector largest_score(const float *scores, int64_t stride, int64_t keys)
{
    Vector largest[INTERLEAVE];
    UNROLL
    for (int i = 0; i < INTERLEAVE; i++)
        largest[i] = vector_of(-INFINITY);
    for (int64_t j = 0; j < keys; j += INTERLEAVE) {
        UNROLL
        for (int i = 0; i < INTERLEAVE; i++)
            largest[i] = vector_max(vector_load(scores + (j + i) * stride, LANES), largest[i]);
    }
    UNROLL
    for (int i = 1; i < INTERLEAVE; i++)
        largest[0] = vector_max(largest[i], largest[0]);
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
INLINE void scaled_exponentials(Vector exps[INTERLEAVE], Matrix scores, int64_t j, int64_t column,
                                float scale, Vector origin)
{
    UNROLL
    for (int i = 0; i < INTERLEAVE; i++)
        exps[i] = vector_load(matrix_at(scores, j + i, column), LANES) * scale - origin;
    exponentials(exps, INTERLEAVE);
}

/* Turns the scores of one vector of queries into unnormalized probabilities, the weights of v. */
static void softmax_tile(OnlineSoftmax *softmax, const Attention *at, Range keys, int64_t column)
{
    const Matrix scores = at->scores;
    const Matrix random_bits = at->random_bits;
    const DropoutParameters dropout = at->parameters.dropout;
    const float scale = at->scale;
    const bool pairs = at->pairs;
    Vector before =
        keys.first ? vector_load(softmax->largest + column, LANES) : vector_of(-INFINITY);
    Vector largest =
        vector_max(largest_score(scores.data + column, scores.stride, keys.count) * scale, before);
    Vector total = {0};
    for (int64_t j = 0; j < keys.count; j += INTERLEAVE) {
        Vector exps[INTERLEAVE];
        scaled_exponentials(exps, scores, j, column, scale, largest);
        UNROLL
        for (int i = 0; i < INTERLEAVE; i += 2) {
            int64_t pair = j / 2 + i / 2;
            total += exps[i] + exps[i + 1];
            if (random_bits.data) {
                exps[i] *= dropout_factor(random_bits, dropout, pair, false, column);
                exps[i + 1] *= dropout_factor(random_bits, dropout, pair, true, column);
            }
            store_weights(scores, pair, column, exps + i, pairs);
        }
    }
    if (keys.first) {
        Vector decay = exponential(before - largest);
        total += decay * vector_load(softmax->total + column, LANES);
        float decays[LANES];
        vector_store(decays, decay, LANES);
        Matrix y = {matrix_at(at->result, column, 0), at->result.stride};
        scale_rows(view_of(y), y, decays, smaller(LANES, at->queries.count - column), at->size);
    }
    vector_store(softmax->largest + column, largest, LANES);
    vector_store(softmax->total + column, total, LANES);
}

static void attend(const Attention *at)
{
    OnlineSoftmax softmax = {0};
    for (AttentionTile tile = {0}; attention_next_tile(&tile, at);) {
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            softmax_tile(&softmax, at, tile.keys, column);
        attention_multiply_values(at, tile, at->v, at->scores);
    }
    float *logsumexp = at->call->out[1].data;
    float factors[QUERIES];
    for (int64_t i = 0; i < at->queries.count; i++) {
        logsumexp[logsumexp_index(at, i)] =
            (float)(softmax.largest[i] + portable_log(softmax.total[i]));
        factors[i] = 1 / softmax.total[i];
    }
    scale_rows(head_of(at, &at->call->out[0], at->queries.first), at->result, factors,
               at->queries.count, at->size);
}

static void attend_heads(const void *context, Worker *worker)
{
    const Call *call = context;
    Attention at = attention_of(call, &worker->scratch);
    while (attention_next_head(&at, worker)) {
        if (at.has_new_keys)
            pack_kn(at.v, head_of_part(&at, call->in, PART_V, 0), at.rows.count, at.size, at.pairs);
        while (attention_next_queries(&at))
            attend(&at);
    }
}

void CPU_KERNEL(attention)(const Call *call, CpuLaunch *launch)
{
    for_each_piece(launch, attention_pieces(call), attend_heads, call);
}

/* KN and NK are the layouts of pairs.h. In f32 they coincide, so some of these alias matrices of
 * the Attention. */
typedef struct AttentionGradients {
    Matrix dk, dv;              /* [longest, D] */
    Matrix k;                   /* [longest, D], KN */
    Matrix q, dy;               /* [QUERIES, D], KN */
    Matrix dy_transposed;       /* [D, QUERIES] */
    Matrix dscores;             /* [KEYS, QUERIES], and then KN */
    Matrix weights, dscores_nk; /* [KEYS, QUERIES], NK */
} AttentionGradients;

static AttentionGradients gradients_of(const Attention *at, Scratch *scratch)
{
    int64_t longest = at->parameters.longest;
    AttentionGradients gradients;
    gradients.dk = matrix_new(scratch, longest, at->size);
    gradients.dv = matrix_new(scratch, longest, at->size);
    gradients.k = at->pairs ? matrix_new(scratch, packed_depth(longest, true), at->size) : at->k;
    gradients.q = matrix_new(scratch, packed_depth(QUERIES, at->pairs), at->size);
    gradients.dy = matrix_new(scratch, packed_depth(QUERIES, at->pairs), at->size);
    gradients.dy_transposed = matrix_new(scratch, packed_depth(at->size, at->pairs), QUERIES);
    gradients.dscores = matrix_new(scratch, KEYS, QUERIES);
    gradients.weights = at->pairs ? matrix_new(scratch, KEYS, QUERIES / 2) : at->scores;
    gradients.dscores_nk = at->pairs ? matrix_new(scratch, KEYS, QUERIES / 2) : gradients.dscores;
    return gradients;
}

/* rowsum(dy * y) for one vector of queries: the mean of the probabilities' gradients under those
 * probabilities. */
static Vector mean_gradients(MatrixView dy, MatrixView y, int64_t queries, int64_t size)
{
    /* Each row is summed in 16 lanes, whatever the vector's width, and then those in order. */
    Vector total = {0};
    for (int64_t first = 0; first < LINE_FLOATS; first += LANES) {
        Vector sums[LANES] = {0};
        for (int64_t i = 0; i < smaller(queries, LANES); i++)
            for (int64_t d = first; d < size; d += LINE_FLOATS)
                sums[i] =
                    vector_multiply_add(typed_load(dy.pointer, i * dy.stride + d, size - d),
                                        typed_load(y.pointer, i * y.stride + d, size - d), sums[i]);
        vectors_transpose(sums);
        UNROLL
        for (int i = 0; i < LANES; i++)
            total += sums[i];
    }
    return total;
}

/* For a vector of queries, turns scores into the weights of v, and the gradients of those weights
 * into those of the scores. */
static void softmax_gradient_tile(const AttentionGradients *gradients, const Attention *at,
                                  int64_t keys, int64_t column, Vector logsumexp, Vector mean)
{
    const Matrix scores = at->scores;
    const Matrix random_bits = at->random_bits;
    const Matrix weights = gradients->weights;
    const Matrix dscores = gradients->dscores;
    const DropoutParameters dropout = at->parameters.dropout;
    const float scale = at->scale;
    const bool pairs = NATIVE_BF16 && at->pairs;
    for (int64_t first = 0; first < keys; first += INTERLEAVE) {
        Vector exps[INTERLEAVE];
        Vector dscore[INTERLEAVE];
        scaled_exponentials(exps, scores, first, column, scale, logsumexp);
        UNROLL
        for (int i = 0; i < INTERLEAVE; i++) {
            int64_t j = first + i;
            int64_t pair = first / 2 + i / 2;
            Vector p = exps[i];
            Vector dp = vector_load(matrix_at(dscores, j, column), LANES);
            Vector weight = p;
            if (random_bits.data) {
                Vector factor = dropout_factor(random_bits, dropout, pair, i % 2, column);
                weight *= factor;
                dp *= factor;
            }
            dscore[i] = j < keys ? p * scale * (dp - mean) : vector_of(0);
            typed_store((TypedPointer){matrix_at(weights, j, 0), pairs}, column, weight, LANES);
            if (pairs)
                bf16_store((uint16_t *)matrix_at(gradients->dscores_nk, j, 0) + column, dscore[i],
                           LANES);
            if (i % 2)
                store_weights(dscores, pair, column, dscore + i - 1, pairs);
        }
    }
}

/* by_key [key, D] += weights [key, query] (NK) times by_query [query, D] (KN). */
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
        .prefetch = at->prefetch,
        .pairs = at->pairs,
    });
}

static void store_part_gradient(const Attention *at, int part, Matrix from, Range rows)
{
    MatrixView to = head_of_part(at, at->call->out, part, rows.first);
    typed_copy_rows(to.pointer, to.stride, typed_of_floats(from.data), from.stride, rows.count,
                    at->size);
}

static void attend_backward(const AttentionGradients *gradients, const Attention *at)
{
    const Tensor *in = at->call->in;
    const Range queries = at->queries;
    MatrixView dy = head_of(at, &in[ATTENTION_DY], queries.first);
    MatrixView y = head_of(at, &in[ATTENTION_Y], queries.first);
    pack_kn(gradients->q, head_of_part(at, in, PART_Q, queries.first), queries.count, at->size,
            at->pairs);
    pack_kn(gradients->dy, dy, queries.count, at->size, at->pairs);
    pack_transposed(gradients->dy_transposed, dy, at->size, queries.count, at->pairs);
    float logsumexp[QUERIES] = {0};
    for (int64_t i = 0; i < queries.count; i++)
        logsumexp[i] = ((const float *)in[ATTENTION_LOGSUMEXP].data)[logsumexp_index(at, i)];
    Vector means[QUERIES / LANES] = {0};
    for (int64_t i = 0; i < queries.count; i += LANES)
        means[i / LANES] =
            mean_gradients(view_from(dy, i, 0), view_from(y, i, 0), queries.count - i, at->size);
    for (AttentionTile tile = {0}; attention_next_tile(&tile, at);) {
        attention_multiply_keys(gradients->dscores, at, tile, at->v, gradients->dy_transposed);
        for (int64_t column = tile.first; column < tile.end; column += LANES)
            softmax_gradient_tile(gradients, at, tile.keys.count, column,
                                  vector_load(logsumexp + column, LANES), means[column / LANES]);
        add_to_keys(gradients->dv, at, tile, gradients->weights, gradients->dy);
        add_to_keys(gradients->dk, at, tile, gradients->dscores_nk, gradients->q);
        attention_multiply_values(at, tile, gradients->k, gradients->dscores);
    }
    store_part_gradient(at, PART_Q, at->result, queries);
}

/* Heads that share keys may go to different threads. So each keeps its own part of dk and dv, and
 * a second loop adds a group's in order. */
typedef struct GroupSums {
    const Call *call;
    Matrix parts[2]; /* of dk and dv: [H T, D]; NULL without groups */
} GroupSums;

static Matrix part_of_head(const GroupSums *sums, int part, int64_t head, int64_t row)
{
    Matrix all = sums->parts[part - PART_K];
    return (Matrix){matrix_at(all, head * shape_rows(sums->call->in[PART_Q].shape) + row, 0),
                    all.stride};
}

static void attend_heads_backward(const void *context, Worker *worker)
{
    const GroupSums *sums = context;
    const Call *call = sums->call;
    Attention at = attention_of(call, &worker->scratch);
    AttentionGradients gradients = gradients_of(&at, &worker->scratch);
    while (attention_next_head(&at, worker)) {
        Range keys = {0, at.rows.count};
        if (at.has_new_keys)
            pack_nk(at.v, head_of_part(&at, call->in, PART_V, 0), at.size, keys.count, at.pairs);
        if (at.has_new_keys && at.pairs)
            pack_kn(gradients.k, head_of_part(&at, call->in, PART_K, 0), keys.count, at.size, true);
        if (at.group > 1) {
            gradients.dk = part_of_head(sums, PART_K, at.head, at.rows.first);
            gradients.dv = part_of_head(sums, PART_V, at.head, at.rows.first);
        }
        while (attention_next_queries(&at))
            attend_backward(&gradients, &at);
        if (at.group == 1) {
            store_part_gradient(&at, PART_K, gradients.dk, keys);
            store_part_gradient(&at, PART_V, gradients.dv, keys);
        }
    }
}

/* For the group that starts at this head. */
static void add_group(const GroupSums *sums, const Attention *at, int part)
{
    MatrixView to = head_of_part(at, at->call->out, part, 0);
    Matrix first = part_of_head(sums, part, at->head, at->rows.first);
    int64_t head_stride = shape_rows(at->call->in[PART_Q].shape) * first.stride;
    for (int64_t j = 0; j < at->rows.count; j++) {
        for (int64_t d = 0; d < at->size; d += LANES) {
            Vector sum = {0};
            for (int64_t head = 0; head < at->group; head++)
                sum += vector_load(matrix_at(first, j, d) + head * head_stride, at->size - d);
            typed_store(to.pointer, j * to.stride + d, sum, at->size - d);
        }
    }
}

static void add_groups(const void *context, Worker *worker)
{
    const GroupSums *sums = context;
    Attention at = attention_of(sums->call, &worker->scratch);
    while (next_piece(worker)) {
        attention_go_to_piece(&at, worker->piece / 2 * at.group);
        add_group(sums, &at, worker->piece % 2 ? PART_V : PART_K);
    }
}

void CPU_KERNEL(attention_gradient)(const Call *call, CpuLaunch *launch)
{
    AttentionOperands operands = attention_operands(call->in);
    int64_t heads = ((const AttentionParameters *)call->parameters)->heads;
    GroupSums sums = {.call = call};
    for (int i = 0; i < 2 && operands.group > 1; i++)
        sums.parts[i] = matrix_new(&launch->shared, heads * shape_rows(call->in[PART_Q].shape),
                                   operands.width / heads);
    for_each_piece(launch, attention_pieces(call), attend_heads_backward, &sums);
    if (operands.group > 1)
        for_each_piece(launch, 2 * attention_pieces(call) / operands.group, add_groups, &sums);
}
