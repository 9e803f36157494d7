/* Our kernels around the libraries' attention: packing, unpacking and softmax. In each, a warp
 * takes a row. */
#include "kernels/cuda/attention/attention.h"

#include "kernels/cuda/common/dropout.cuh"

/* As the logsumexp of padding, it makes every probability 0. */
#define PADDING_LOGSUMEXP 1e30F

DEVICE uint32_t span_first(const PaddedShape &padded, uint32_t sequence)
{
    return padded.spans[(size_t)2 * sequence];
}

DEVICE uint32_t span_length(const PaddedShape &padded, uint32_t sequence)
{
    return padded.spans[(size_t)2 * sequence + 1];
}

/* A token's position in the packed and in the padded layout. Padding may exist in only one of
 * them. */
struct AttentionToken {
    uint32_t row;
    uint32_t sequence;
    uint32_t position;
    bool is_real;
};

template <typename T>
DEVICE T *in_packed(const PaddedShape &padded, const PaddedCopy &copy, AttentionToken token,
                    uint32_t head)
{
    return static_cast<T *>(copy.packed) + token.row * copy.packed_stride + head * padded.head_size;
}

template <typename T>
DEVICE T *in_padded(const PaddedCopy &copy, AttentionToken token, uint32_t head)
{
    return static_cast<T *>(copy.padded) + token.sequence * copy.sequence_stride +
           ((size_t)head * copy.head_stride + token.position * copy.row_stride);
}

DEVICE float *padded_logsumexp_at(const RepackArguments &a, AttentionToken token, uint32_t head)
{
    return a.padded_logsumexp + (token.sequence * a.padded.heads + head) * a.padded.length +
           token.position;
}

/* cuDNN uses the seed as a Philox key and the offset as its counter. Each layer, step and
 * micro-batch draws its own pair, from a Philox block that no mask of ours reaches. */
DEVICE void draw_library_seed(const RepackArguments &a)
{
    RandomWords words = dropout_draw(a.dropout, a.place->step, a.place->first_sample, UINT32_MAX);
    *a.seed = (int64_t)(words.word[0] >> 1) << 32 | words.word[1];
    *a.offset = (int64_t)words.word[2] << 24;
}

/* Fills the padded tensors, with zeros in the padding: the libraries read it, and multiply it by 0.
 * An empty sequence is given to cuDNN as one token of padding. */
VECTOR_KERNEL(attention_unpack, RepackArguments)
{
    AttentionToken token = {0, warp_index() / a.padded.length, warp_index() % a.padded.length,
                            false};
    if (token.sequence >= a.padded.sequences)
        return;
    uint32_t length = span_length(a.padded, token.sequence);
    token.row = span_first(a.padded, token.sequence) + token.position;
    token.is_real = token.position < length;
    if (a.lengths && token.position == 0 && is_lane_zero())
        a.lengths[token.sequence] = length ? (int32_t)length : 1;
    if (a.seed && thread_index() == 0)
        draw_library_seed(a);

    for (uint32_t head = lane_index(); a.logsumexp && head < a.padded.heads; head += WARP_THREADS)
        *padded_logsumexp_at(a, token, head) =
            token.is_real ? a.logsumexp[token.row * a.padded.heads + head] : PADDING_LOGSUMEXP;
    if (a.copies[0].padded == a.copies[0].packed)
        return;
    for (uint32_t c = lane_index() * W; c < a.padded.heads * a.padded.head_size;
         c += WARP_THREADS * W) {
        uint32_t head = c / a.padded.head_size, d = c % a.padded.head_size;
        Vec<W, T> vectors[MAX_COPIES] = {};
        UNROLLED
        for (uint32_t i = 0; i < MAX_COPIES; i++)
            if (head < a.copies[i].packed_heads && token.is_real)
                vectors[i] = load<W>(in_packed<T>(a.padded, a.copies[i], token, head) + d);
        UNROLLED
        for (uint32_t i = 0; i < MAX_COPIES; i++) {
            const PaddedCopy &copy = a.copies[i];
            for (uint32_t r = 0; r < copy.repeats && head < copy.packed_heads; r++)
                store(in_padded<T>(copy, token, head * copy.repeats + r) + d, vectors[i]);
        }
    }
}

/* Only the last sequence that starts by this row can hold it. Full sequences need no search. */
DEVICE AttentionToken token_of_row(const PaddedShape &padded, uint32_t row)
{
    uint32_t guess = Min::combine(row / padded.length, padded.sequences - 1);
    if (row - span_first(padded, guess) < span_length(padded, guess))
        return {row, guess, row - span_first(padded, guess), true};
    uint32_t low = 0;
    for (uint32_t high = padded.sequences; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (span_first(padded, middle) <= row)
            low = middle;
        else
            high = middle;
    }
    uint32_t position = row - span_first(padded, low);
    return {row, low, position, position < span_length(padded, low)};
}

/* Fills the packed rows, with zeros in the padding. The padding of the source may hold anything. */
VECTOR_KERNEL(attention_pack, RepackArguments)
{
    if (warp_index() >= a.rows)
        return;
    AttentionToken token = token_of_row(a.padded, warp_index());
    for (uint32_t head = lane_index(); a.logsumexp && head < a.padded.heads; head += WARP_THREADS)
        a.logsumexp[token.row * a.padded.heads + head] =
            token.is_real ? *padded_logsumexp_at(a, token, head) : 0;
    for (uint32_t i = 0; i < a.copy_count; i++) {
        const PaddedCopy copy = a.copies[i];
        if (token.is_real && copy.padded == copy.packed)
            continue;
        for (uint32_t c = lane_index() * W; c < copy.packed_heads * a.padded.head_size;
             c += WARP_THREADS * W) {
            uint32_t head = c / a.padded.head_size, d = c % a.padded.head_size;
            Vec<W> sum = {};
            for (uint32_t r = 0; r < copy.repeats && token.is_real; r++) {
                Vec<W> term = load_as<T, W>(in_padded<T>(copy, token, head * copy.repeats + r), d);
                sum = r ? vec_add(sum, term) : term;
            }
            store_as<T>(in_packed<T>(a.padded, copy, token, head), d, sum);
        }
    }
}

/* A row of the scores. */
struct Query {
    size_t start;     /* in the matrices at hand */
    uint32_t index;   /* among all N H S queries */
    uint32_t keys;    /* that it sees; none in padding */
    uint32_t columns; /* up to the end of its tile on the diagonal */
    uint32_t token_index;
    uint32_t first_element; /* of the dropout mask */
};

DEVICE Query query_of_warp(const SoftmaxArguments &a)
{
    uint32_t matrix = a.first_matrix + warp_index() / a.padded.length;
    uint32_t position = warp_index() % a.padded.length;
    uint32_t sequence = matrix / a.padded.heads;
    uint32_t length = span_length(a.padded, sequence);
    uint32_t columns = Min::combine((position / a.tile + 1) * a.tile, a.padded.length);
    Query query = {
        (size_t)warp_index() * a.padded.length, matrix * a.padded.length + position, 0, columns, 0,
        matrix % a.padded.heads * MAX_SEQUENCE};
    if (position < length)
        query.keys = a.causal ? position + 1 : length;
    if (position < length && a.dropout.threshold) {
        uint32_t row = span_first(a.padded, sequence) + position;
        query.token_index =
            a.token_indices ? a.token_indices[row] : a.place->first_sample * a.longest + row;
    }
    return query;
}

using Keys = Vec<SOFTMAX_WIDTH>;

/* exp(score - row_max), and 0 for the keys that are masked for the query. */
DEVICE Keys exponentials(const SoftmaxArguments &a, Query query, uint32_t first, float row_max)
{
    Keys e = load<SOFTMAX_WIDTH>(a.scores + query.start + first);
    for (uint32_t i = 0; i < SOFTMAX_WIDTH; i++)
        e.at[i] = first + i < query.keys ? expf(e.at[i] - row_max) : 0;
    return e;
}

/* Dropout's scale or 0. */
DEVICE Keys key_factors(const SoftmaxArguments &a, Query query, uint32_t first)
{
    Keys ones = {{1, 1, 1, 1, 1, 1, 1, 1}};
    if (!a.dropout.threshold)
        return ones;
    return dropout_vector(a.dropout, a.place->step, query.token_index, query.first_element + first,
                          ones);
}

enum { WARP_KEYS = WARP_THREADS * SOFTMAX_WIDTH };

/* probabilities = dropout(softmax(scores)) and its logsumexp. */
CUDA_KERNEL(attention_softmax_kernel, SoftmaxArguments)
{
    if (warp_index() >= a.matrices * a.padded.length)
        return;
    Query query = query_of_warp(a);
    float largest = -INFINITY;
    for (uint32_t key = lane_index(); key < query.keys; key += WARP_THREADS)
        largest = Max::combine(a.scores[query.start + key], largest);
    largest = reduce<Max, WARP_THREADS>(largest);

    float sum = 0;
    for (uint32_t first = lane_index() * SOFTMAX_WIDTH; first < query.keys; first += WARP_KEYS) {
        Keys e = exponentials(a, query, first, largest);
        for (int i = 0; i < SOFTMAX_WIDTH; i++)
            sum += e.at[i];
    }
    sum = reduce<Sum, WARP_THREADS>(sum);
    if (is_lane_zero())
        a.logsumexp[query.index] = largest + logf(sum);

    float reciprocal = 1 / sum;
    for (uint32_t first = lane_index() * SOFTMAX_WIDTH; first < query.columns; first += WARP_KEYS) {
        Keys p = {};
        if (first < query.keys) {
            Keys factors = key_factors(a, query, first);
            p = exponentials(a, query, first, largest);
            for (int i = 0; i < SOFTMAX_WIDTH; i++)
                p.at[i] *= reciprocal * factors.at[i];
        }
        store_typed(a.type, a.probabilities, query.start + first, p);
    }
}

template <typename T> DEVICE float dot_of_y_and_dy(const SoftmaxArguments &a, Query query)
{
    size_t start = (size_t)query.index * a.padded.head_size;
    const T *y = static_cast<const T *>(a.y) + start, *dy = static_cast<const T *>(a.dy) + start;
    float dot = 0;
    for (uint32_t d = lane_index(); d < a.padded.head_size; d += WARP_THREADS)
        dot = fmaf(load_as<T, 1>(y, d).at[0], load_as<T, 1>(dy, d).at[0], dot);
    return dot;
}

/* With p = exp(scores - logsumexp): probabilities = dropout(p), and
 * dscores = p * (dropout(dprobabilities) - y . dy) * scale. */
CUDA_KERNEL(attention_softmax_gradient_kernel, SoftmaxArguments)
{
    if (warp_index() >= a.matrices * a.padded.length)
        return;
    Query query = query_of_warp(a);
    float dot = with_type(
        a.type, [&](auto element) { return dot_of_y_and_dy<decltype(element)>(a, query); });
    dot = reduce<Sum, WARP_THREADS>(dot);
    for (uint32_t first = lane_index() * SOFTMAX_WIDTH; first < query.columns; first += WARP_KEYS) {
        Keys p = {}, ds = {};
        if (first < query.keys) {
            Keys factors = key_factors(a, query, first);
            Keys dp = load<SOFTMAX_WIDTH>(a.dprobabilities + query.start + first);
            p = exponentials(a, query, first, a.logsumexp[query.index]);
            for (uint32_t i = 0; i < SOFTMAX_WIDTH; i++) {
                if (first + i < query.keys)
                    ds.at[i] = p.at[i] * fmaf(dp.at[i], factors.at[i], -dot) * a.scale;
                p.at[i] *= factors.at[i];
            }
        }
        store_typed(a.type, a.probabilities, query.start + first, p);
        store_typed(a.type, a.dscores, query.start + first, ds);
    }
}
