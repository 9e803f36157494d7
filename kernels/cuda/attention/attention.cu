/* What attention needs around the libraries' work. In each kernel, a warp takes a row. */
#include "kernels/cuda/attention/attention.h"

#include "kernels/cuda/common/dropout.cuh"

/* As the logsumexp of padding, it makes every probability 0. */
#define ENDLESS_LOG_SUM 1e30F

DEVICE uint32_t span_first(const Grid &grid, uint32_t sequence)
{
    return grid.spans[(size_t)2 * sequence];
}

DEVICE uint32_t span_length(const Grid &grid, uint32_t sequence)
{
    return grid.spans[(size_t)2 * sequence + 1];
}

/* A row in both arrangements. Padding may have a place in only one. */
struct AttentionToken {
    uint32_t row;
    uint32_t sequence;
    uint32_t position;
    bool is_real;
};

template <typename T> DEVICE T *in_rows(const Move &move, AttentionToken token, uint32_t column)
{
    return static_cast<T *>(move.packed) + token.row * move.packed_stride + column;
}

template <typename T>
DEVICE T *in_grid(const Grid &grid, const Move &move, AttentionToken token, uint32_t column)
{
    return static_cast<T *>(move.grid) + token.sequence * move.sequence_stride +
           (column / grid.head_size * move.head_stride + token.position * move.row_stride +
            column % grid.head_size);
}

DEVICE float *grid_log_sum(const RegridArguments &a, AttentionToken token, uint32_t head)
{
    return a.grid_log_sums + (token.sequence * a.grid.heads + head) * a.grid.length +
           token.position;
}

/* cuDNN counts up from the offset under the seed as a Philox key. Each layer, step and micro-batch
 * draws its own of both, from a block that no mask of ours reaches. */
DEVICE void draw_library_seed(const RegridArguments &a)
{
    RandomWords words = dropout_draw(a.dropout, a.place->step, a.place->first_sample, UINT32_MAX);
    *a.seed = (int64_t)(words.word[0] >> 1) << 32 | words.word[1];
    *a.offset = (int64_t)words.word[2] << 24;
}

/* Fills the grids, with zeros in the padding: the libraries read it, and multiply it by 0. An empty
 * sequence is given to cuDNN as one token of padding. */
PACKED_KERNEL(attention_unpack, RegridArguments)
{
    AttentionToken token = {0, warp_index() / a.grid.length, warp_index() % a.grid.length, false};
    if (token.sequence >= a.grid.sequences)
        return;
    uint32_t length = span_length(a.grid, token.sequence);
    token.row = span_first(a.grid, token.sequence) + token.position;
    token.is_real = token.position < length;
    if (a.lengths && token.position == 0 && leads_warp())
        a.lengths[token.sequence] = length ? (int32_t)length : 1;
    if (a.seed && thread_index() == 0)
        draw_library_seed(a);

    for (uint32_t head = lane_index(); a.logsumexp && head < a.grid.heads; head += WARP_THREADS)
        *grid_log_sum(a, token, head) =
            token.is_real ? a.logsumexp[token.row * a.grid.heads + head] : ENDLESS_LOG_SUM;
    if (a.moves[0].grid == a.moves[0].packed)
        return;
    for (uint32_t c = lane_index() * W; c < a.grid.heads * a.grid.head_size;
         c += WARP_THREADS * W) {
        Pack<W, T> packs[MAX_MOVES] = {};
        for (uint32_t i = 0; i < MAX_MOVES; i++)
            if (i < a.move_count && token.is_real)
                packs[i] = load<W>(in_rows<T>(a.moves[i], token, c));
        for (uint32_t i = 0; i < MAX_MOVES; i++)
            if (i < a.move_count)
                store(in_grid<T>(a.grid, a.moves[i], token, c), packs[i]);
    }
}

/* Only the last sequence that starts by this row can hold it. */
DEVICE AttentionToken token_of_row(const Grid &grid, uint32_t row)
{
    uint32_t low = 0;
    for (uint32_t high = grid.sequences; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (span_first(grid, middle) <= row)
            low = middle;
        else
            high = middle;
    }
    uint32_t position = row - span_first(grid, low);
    return {row, low, position, position < span_length(grid, low)};
}

/* Fills the packed rows, with zeros in the padding. The grids' padding may hold anything. */
PACKED_KERNEL(attention_pack, RegridArguments)
{
    if (warp_index() >= a.rows)
        return;
    AttentionToken token = token_of_row(a.grid, warp_index());
    for (uint32_t head = lane_index(); a.logsumexp && head < a.grid.heads; head += WARP_THREADS)
        a.logsumexp[token.row * a.grid.heads + head] =
            token.is_real ? *grid_log_sum(a, token, head) : 0;
    if (token.is_real && a.moves[0].grid == a.moves[0].packed)
        return;
    for (uint32_t c = lane_index() * W; c < a.grid.heads * a.grid.head_size;
         c += WARP_THREADS * W) {
        Pack<W, T> packs[MAX_MOVES] = {};
        for (uint32_t i = 0; i < MAX_MOVES; i++)
            if (i < a.move_count && token.is_real)
                packs[i] = load<W>(in_grid<T>(a.grid, a.moves[i], token, c));
        for (uint32_t i = 0; i < MAX_MOVES; i++)
            if (i < a.move_count)
                store(in_rows<T>(a.moves[i], token, c), packs[i]);
    }
}

/* A row of the scores. */
struct Query {
    size_t start;   /* in the matrices at hand */
    uint32_t index; /* in the whole grid */
    uint32_t keys;  /* that it sees; none in padding */
    uint32_t token_index;
    uint32_t first_element; /* in dropout's terms */
};

DEVICE Query query_of_warp(const SoftmaxArguments &a)
{
    uint32_t matrix = a.first_matrix + warp_index() / a.grid.length;
    uint32_t position = warp_index() % a.grid.length;
    uint32_t sequence = matrix / a.grid.heads;
    uint32_t length = span_length(a.grid, sequence);
    Query query = {(size_t)warp_index() * a.grid.length, matrix * a.grid.length + position, 0, 0,
                   matrix % a.grid.heads * MAX_SEQUENCE};
    if (position < length)
        query.keys = a.causal ? position + 1 : length;
    if (position < length && a.dropout.threshold)
        query.token_index = a.token_indices[span_first(a.grid, sequence) + position];
    return query;
}

using Keys = Pack<SOFTMAX_PACK>;

/* exp(score - shift), and 0 for the keys that the query does not see. */
DEVICE Keys exponentials(const SoftmaxArguments &a, Query query, uint32_t first, float shift)
{
    Keys e = load<SOFTMAX_PACK>(a.scores + query.start + first);
    for (uint32_t i = 0; i < SOFTMAX_PACK; i++)
        e.at[i] = first + i < query.keys ? expf(e.at[i] - shift) : 0;
    return e;
}

/* Dropout's scale or 0. */
DEVICE Keys key_factors(const SoftmaxArguments &a, Query query, uint32_t first)
{
    Keys ones = {{1, 1, 1, 1, 1, 1, 1, 1}};
    if (!a.dropout.threshold)
        return ones;
    return dropout_pack(a.dropout, a.place->step, query.token_index, query.first_element + first,
                        ones);
}

DEVICE void store_keys(const SoftmaxArguments &a, void *matrices, size_t index, Keys keys)
{
    if (a.type == TYPE_BF16)
        store_as<Bf16>(static_cast<Bf16 *>(matrices) + index, 0, keys);
    else
        store_as<float>(static_cast<float *>(matrices) + index, 0, keys);
}

enum { WARP_KEYS = WARP_THREADS * SOFTMAX_PACK };

/* probabilities = dropout(softmax(scores)) and its logsumexp. */
CUDA_KERNEL(attention_softmax_kernel, SoftmaxArguments)
{
    if (warp_index() >= a.matrices * a.grid.length)
        return;
    Query query = query_of_warp(a);
    float largest = -INFINITY;
    for (uint32_t key = lane_index(); key < query.keys; key += WARP_THREADS)
        largest = Largest::combine(a.scores[query.start + key], largest);
    largest = reduce<Largest, WARP_THREADS>(largest);

    float sum = 0;
    for (uint32_t first = lane_index() * SOFTMAX_PACK; first < query.keys; first += WARP_KEYS) {
        Keys e = exponentials(a, query, first, largest);
        for (int i = 0; i < SOFTMAX_PACK; i++)
            sum += e.at[i];
    }
    sum = reduce<Sum, WARP_THREADS>(sum);
    if (leads_warp())
        a.logsumexp[query.index] = largest + logf(sum);

    float reciprocal = 1 / sum;
    for (uint32_t first = lane_index() * SOFTMAX_PACK; first < a.grid.length; first += WARP_KEYS) {
        Keys p = {};
        if (first < query.keys) {
            Keys factors = key_factors(a, query, first);
            p = exponentials(a, query, first, largest);
            for (int i = 0; i < SOFTMAX_PACK; i++)
                p.at[i] *= reciprocal * factors.at[i];
        }
        store_keys(a, a.probabilities, query.start + first, p);
    }
}

template <typename T> DEVICE float dot_of_y_and_dy(const SoftmaxArguments &a, Query query)
{
    size_t start = (size_t)query.index * a.grid.head_size;
    const T *y = static_cast<const T *>(a.y) + start, *dy = static_cast<const T *>(a.dy) + start;
    float dot = 0;
    for (uint32_t d = lane_index(); d < a.grid.head_size; d += WARP_THREADS)
        dot = fmaf(load_as<T, 1>(y, d).at[0], load_as<T, 1>(dy, d).at[0], dot);
    return dot;
}

/* With p = exp(scores - logsumexp): probabilities = dropout(p), and
 * dscores = p * (dropout(dprobabilities) - y . dy) * scale. */
CUDA_KERNEL(attention_softmax_gradient_kernel, SoftmaxArguments)
{
    if (warp_index() >= a.matrices * a.grid.length)
        return;
    Query query = query_of_warp(a);
    float dot = reduce<Sum, WARP_THREADS>(a.type == TYPE_BF16 ? dot_of_y_and_dy<Bf16>(a, query)
                                                              : dot_of_y_and_dy<float>(a, query));
    for (uint32_t first = lane_index() * SOFTMAX_PACK; first < a.grid.length; first += WARP_KEYS) {
        Keys p = {}, ds = {};
        if (first < query.keys) {
            Keys factors = key_factors(a, query, first);
            Keys dp = load<SOFTMAX_PACK>(a.dprobabilities + query.start + first);
            p = exponentials(a, query, first, a.logsumexp[query.index]);
            for (uint32_t i = 0; i < SOFTMAX_PACK; i++) {
                if (first + i < query.keys)
                    ds.at[i] = p.at[i] * fmaf(dp.at[i], factors.at[i], -dot) * a.scale;
                p.at[i] *= factors.at[i];
            }
        }
        store_keys(a, a.probabilities, query.start + first, p);
        store_keys(a, a.dscores, query.start + first, ds);
    }
}
