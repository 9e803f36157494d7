/* Attention, in the manner of FlashAttention, on the tiles of tiles.h. */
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
    Attention at = attention_of(context, &worker->scratch);
    while (attention_next_head(&at, worker)) {
        if (at.has_new_keys)
            pack_kn(at.v, head_of_part(&at, at.call->in, PART_V, 0), at.rows.count, at.size,
                    at.pairs);
        while (attention_next_queries(&at))
            attend(&at);
    }
}

void CPU_KERNEL(attention)(const Call *call, CpuLaunch *launch)
{
    AttentionLoop loop = attention_loop(call, launch);
    for_each_piece(launch, loop.pieces, attend_heads, &loop);
}
