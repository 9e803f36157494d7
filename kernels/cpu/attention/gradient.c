/* Attention's gradient, which computes each tile's probabilities again from the log-sum-exp. */
#include "kernels/cpu/attention/tiles.h"

/* KN and NK are the layouts of pairs.h. In f32 they coincide, so some of these alias matrices of
 * the Attention. */
typedef struct AttentionGradients {
    Matrix dk, dv;              /* [keys, D]: the head's part */
    Matrix k;                   /* [longest, D], KN */
    Matrix q, dy;               /* [QUERIES, D], KN */
    Matrix dy_transposed;       /* [D, QUERIES] */
    Matrix dscores;             /* [KEYS, QUERIES], and then KN */
    Matrix weights, dscores_nk; /* [KEYS, QUERIES], NK */
} AttentionGradients;

static AttentionGradients gradients_of(const Attention *at, Scratch *scratch)
{
    int64_t longest = at->parameters.longest;
    AttentionGradients gradients = {0};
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
    MatrixView dq = head_of_part(at, at->call->out, PART_Q, queries.first);
    typed_copy_rows(dq.pointer, dq.stride, typed_of_floats(at->result.data), at->result.stride,
                    queries.count, at->size);
}

/* Adds a group's parts of dk or dv in order. Each starts `apart` rows after the last. */
static void store_group_gradient(const Attention *at, int part, Matrix first, int64_t apart)
{
    const MatrixView to = head_of_part(at, at->call->out, part, 0);
    const int64_t size = at->size, group = at->group;
    for (int64_t j = 0; j < at->rows.count; j++) {
        for (int64_t d = 0; d < size; d += LANES) {
            Vector sum = vector_load(matrix_at(first, j, d), size - d);
            for (int64_t member = 1; member < group; member++)
                sum += vector_load(matrix_at(first, member * apart + j, d), size - d);
            typed_store(to.pointer, j * to.stride + d, sum, size - d);
        }
    }
}

static Matrix rows_from(Matrix matrix, int64_t row)
{
    return (Matrix){matrix_at(matrix, row, 0), matrix.stride};
}

/* Where the head's part starts in AttentionLoop.dk and dv. */
static int64_t shared_row(const Attention *at)
{
    return at->head * shape_rows(at->call->in[PART_Q].shape) + at->rows.first;
}

static void attend_heads_backward(const void *context, Worker *worker)
{
    const AttentionLoop *loop = context;
    const Call *call = loop->call;
    Attention at = attention_of(loop, &worker->scratch);
    AttentionGradients gradients = gradients_of(&at, &worker->scratch);
    bool owns_group = at.piece_heads == at.group;
    int64_t most_rows = at.group * at.parameters.longest;
    Matrix dk = owns_group ? matrix_new(&worker->scratch, most_rows, at.size) : loop->dk;
    Matrix dv = owns_group ? matrix_new(&worker->scratch, most_rows, at.size) : loop->dv;
    while (attention_next_head(&at, worker)) {
        int64_t keys = at.rows.count, member = at.head % at.group;
        if (at.has_new_keys)
            pack_nk(at.v, head_of_part(&at, call->in, PART_V, 0), at.size, keys, at.pairs);
        if (at.has_new_keys && at.pairs)
            pack_kn(gradients.k, head_of_part(&at, call->in, PART_K, 0), keys, at.size, true);
        int64_t row = owns_group ? member * keys : shared_row(&at);
        gradients.dk = rows_from(dk, row);
        gradients.dv = rows_from(dv, row);
        while (attention_next_queries(&at))
            attend_backward(&gradients, &at);
        if (owns_group && member + 1 == at.group) {
            store_group_gradient(&at, PART_K, dk, keys);
            store_group_gradient(&at, PART_V, dv, keys);
        }
    }
}

/* A piece is one group of one sequence. */
static void add_split_groups(const void *context, Worker *worker)
{
    const AttentionLoop *loop = context;
    int64_t tokens = shape_rows(loop->call->in[PART_Q].shape);
    Attention at = attention_of(loop, &worker->scratch);
    while (next_piece(worker)) {
        attention_go_to_head(&at, worker->piece * at.group);
        store_group_gradient(&at, PART_K, rows_from(loop->dk, shared_row(&at)), tokens);
        store_group_gradient(&at, PART_V, rows_from(loop->dv, shared_row(&at)), tokens);
    }
}

void CPU_KERNEL(attention_gradient)(const Call *call, CpuLaunch *launch)
{
    AttentionLoop loop = attention_loop(call, launch);
    AttentionOperands operands = attention_operands(call->in);
    bool splits_groups = loop.piece_heads < operands.group;
    if (splits_groups) {
        int64_t heads = ((const AttentionParameters *)call->parameters)->heads;
        int64_t rows = heads * shape_rows(call->in[PART_Q].shape);
        loop.dk = matrix_new(&launch->shared, rows, operands.width / heads);
        loop.dv = matrix_new(&launch->shared, rows, operands.width / heads);
    }
    for_each_piece(launch, loop.pieces, attend_heads_backward, &loop);
    if (splits_groups)
        for_each_piece(launch, loop.pieces / operands.group, add_split_groups, &loop);
}
