#include "kernels/cpu/attention/tiles.h"

#include "base/batch.h"
#include "kernels/cpu/simd/philox.h"

/* For q, k, v, their gradients, y and dy. */
enum { MAX_PREFETCHES = 8 };
/* The next head of a longer sequence would evict the current one from L2. */
enum { MAX_PREFETCHED_LENGTH = 512 };

/* A whole group packs k and v once, and adds up dk and dv in cache. But a few groups would leave
 * threads idle. */
AttentionLoop attention_loop(const Call *call, const CpuLaunch *launch)
{
    enum { PIECES_PER_THREAD = 4 };
    int64_t group = attention_operands(call->in).group;
    int64_t heads = shape_rows(call->in[ATTENTION_SPANS].shape) *
                    ((const AttentionParameters *)call->parameters)->heads;
    bool has_enough = heads / group > (int64_t)PIECES_PER_THREAD * (launch->threads - 1);
    int64_t piece_heads = has_enough ? group : 1;
    return (AttentionLoop){call, piece_heads, .pieces = heads / piece_heads};
}

Attention attention_of(const AttentionLoop *loop, Scratch *scratch)
{
    const Call *call = loop->call;
    Attention at = {call, loop->piece_heads, *(const AttentionParameters *)call->parameters,
                    .index = -1};
    at.size = attention_operands(call->in).width / at.parameters.heads;
    at.group = attention_operands(call->in).group;
    at.scale = (float)(1 / sqrt((double)at.size));
    at.pairs = NATIVE_BF16 && typed_of(&call->in[PART_Q]).bf16;
    at.k = matrix_new(scratch, at.parameters.longest, packed_depth(at.size, at.pairs));
    at.v = matrix_new(scratch, at.parameters.longest, at.size);
    at.q_transposed = matrix_new(scratch, packed_depth(at.size, at.pairs), QUERIES);
    at.result = matrix_new(scratch, QUERIES, at.size);
    at.scores = matrix_new(scratch, KEYS, QUERIES);
    if (at.parameters.dropout.threshold > 0)
        at.random_bits = matrix_new(scratch, KEYS / 2, QUERIES);
    at.prefetches = SCRATCH_NEW(scratch, Prefetch, MAX_PREFETCHES);
    return at;
}

static Range sequence_rows(const Call *call, int64_t sequence)
{
    const int32_t *span = (const int32_t *)call->in[ATTENTION_SPANS].data + 2 * sequence;
    return (Range){span[0], span[1]};
}

/* The rows from `first` up to the next sequence that has any, from `sequence` on. */
static void clear_padding(const Call *call, int64_t first, int64_t sequence)
{
    int64_t sequences = shape_rows(call->in[ATTENTION_SPANS].shape);
    while (sequence < sequences && sequence_rows(call, sequence).count == 0)
        sequence++;
    int64_t end = sequence < sequences ? sequence_rows(call, sequence).first
                                       : shape_rows(call->in[PART_Q].shape);
    for (const Tensor *out = call->out; out < call->out + MAX_OUTPUTS; out++) {
        if (!out->data)
            continue;
        int64_t row_bytes = shape_columns(out->shape) * type_bytes(out->shape.type);
        memset((char *)out->data + first * row_bytes, 0, (end - first) * row_bytes);
    }
}

void attention_go_to_head(Attention *at, int64_t index)
{
    Range rows = sequence_rows(at->call, index / at->parameters.heads);
    int64_t head = index % at->parameters.heads;
    at->has_new_keys = rows.first != at->rows.first || rows.count != at->rows.count ||
                       head / at->group != at->head / at->group;
    at->index = index;
    at->rows = rows;
    at->head = head;
}

/* A head's rows lie too far apart for the hardware prefetcher. */
static Prefetch *plan_prefetches(const Attention *at, const Worker *worker)
{
    if (at->index + 1 == worker->pieces * at->piece_heads)
        return NULL;
    Attention next = *at;
    attention_go_to_head(&next, at->index + 1);
    if (next.rows.count == 0 || next.rows.count > MAX_PREFETCHED_LENGTH)
        return NULL;
    const Call *call = at->call;
    bool backward = call->kernel == KERNEL_ATTENTION_GRADIENT;
    MatrixView heads[MAX_PREFETCHES];
    int count = 0;
    if (backward)
        heads[count++] = head_of(&next, &call->in[ATTENTION_DY], 0);
    heads[count++] = head_of(&next, backward ? &call->in[ATTENTION_Y] : &call->out[0], 0);
    bool ends_group = (next.head + 1) % at->group == 0;
    for (int part = PART_Q; part <= PART_V; part++) {
        if (part == PART_Q || next.has_new_keys)
            heads[count++] = head_of_part(&next, call->in, part, 0);
        if (backward && (part == PART_Q || ends_group))
            heads[count++] = head_of_part(&next, call->out, part, 0);
    }
    for (int i = 0; i < count; i++)
        at->prefetches[i] =
            prefetch_of(heads[i].pointer, heads[i].stride, next.rows.count, at->size, 0);
    int64_t blocks = divide_up(at->rows.count, GEMM_MR) * divide_up(at->rows.count, GEMM_NR);
    prefetch_chain(at->prefetches, count,
                   blocks * (backward ? 4 : 2) / (at->parameters.causal ? 2 : 1));
    return at->prefetches;
}

bool attention_next_head(Attention *at, Worker *worker)
{
    do {
        bool ends_piece = (at->index + 1) % at->piece_heads == 0;
        if (ends_piece && !next_piece(worker))
            return false;
        attention_go_to_head(at, ends_piece ? worker->piece * at->piece_heads : at->index + 1);
        if (at->index == 0)
            clear_padding(at->call, 0, 0);
    } while (at->rows.count == 0);
    if (at->head == 0)
        clear_padding(at->call, at->rows.first + at->rows.count,
                      at->index / at->parameters.heads + 1);
    at->prefetch = plan_prefetches(at, worker);
    if (at->has_new_keys)
        pack_nk(at->k, head_of_part(at, at->call->in, PART_K, 0), at->size, at->rows.count,
                at->pairs);
    at->queries = (Range){0};
    return true;
}

bool attention_next_queries(Attention *at)
{
    int64_t first = at->queries.first + at->queries.count;
    at->queries = (Range){first, smaller(QUERIES, at->rows.count - first)};
    if (at->queries.count == 0)
        return false;
    pack_transposed(at->q_transposed, head_of_part(at, at->call->in, PART_Q, first), at->size,
                    at->queries.count, at->pairs);
    return true;
}

void attention_multiply_keys(Matrix scores, const Attention *at, AttentionTile tile, Matrix by_key,
                             Matrix transposed)
{
    matrix_multiply(&(MicroGemm){
        .y = {scores.data + tile.first, scores.stride},
        .a = {matrix_at(by_key, tile.keys.first, 0), .row_stride = by_key.stride,
              .depth_stride = 1},
        .b = {transposed.data + tile.first, transposed.stride},
        .rows = tile.keys.count,
        .columns = tile.end - tile.first,
        .depth = packed_depth(at->size, at->pairs),
        .prefetch = at->prefetch,
        .pairs = at->pairs,
    });
}

void attention_multiply_values(const Attention *at, AttentionTile tile, Matrix by_key,
                               Matrix weights)
{
    matrix_multiply(&(MicroGemm){
        .y = {matrix_at(at->result, tile.first, 0), at->result.stride},
        .a = {weights.data + tile.first, .row_stride = 1, .depth_stride = weights.stride},
        .b = {matrix_at(by_key, packed_depth(tile.keys.first, at->pairs), 0), by_key.stride},
        .rows = at->queries.count - tile.first,
        .columns = at->size,
        .depth = packed_depth(tile.keys.count, at->pairs),
        .add = tile.keys.first > 0,
        .prefetch = at->prefetch,
        .pairs = at->pairs,
    });
}

static void causal_mask(const Attention *at, AttentionTile tile)
{
    for (int64_t j = 0; j < tile.keys.count; j++) {
        for (int64_t i = 0; i < j; i += LANES) {
            float *scores = matrix_at(at->scores, j, tile.first + i);
            vector_store(
                scores,
                vector_select(first_lanes(j - i), vector_of(-INFINITY), vector_load(scores, LANES)),
                LANES);
        }
    }
}

/* One set of Philox blocks takes the even lanes' tokens, and the other the odd lanes'. */
static void draw_random_bits(const Attention *at, AttentionTile tile)
{
    const MicroBatchHeader *place = at->call->in[ATTENTION_PLACE].data;
    const uint32_t *all_token_indices = at->call->in[ATTENTION_TOKEN_INDICES].data;
    const DropoutParameters dropout = at->parameters.dropout;
    const Matrix random_bits = at->random_bits;
    uint32_t indices[QUERIES] = {0};
    uint32_t first_index = place->first_sample * (uint32_t)at->parameters.longest;
    for (int64_t i = 0; i < at->queries.count; i++) {
        int64_t row = at->rows.first + at->queries.first + i;
        indices[i] = all_token_indices ? all_token_indices[row] : first_index + (uint32_t)row;
    }
    Longs token_indices[QUERIES / LANES];
    memcpy(token_indices, indices, sizeof token_indices);
    int64_t element = at->head * MAX_SEQUENCE + tile.keys.first;
    const Longs step = longs_of(place->step);
    for (int64_t j = 0; j < tile.keys.count; j += DRAWS_PER_BLOCK) {
        Longs block = longs_of((uint32_t)((element + j) / DRAWS_PER_BLOCK));
        for (int64_t i = tile.first; i < tile.end; i += LANES) {
            PhiloxBlocks sets[2] = {
                {{block, token_indices[i / LANES], step, longs_of(dropout.stream)}},
                {{block, token_indices[i / LANES] >> 32, step, longs_of(dropout.stream)}}};
            philox_run(sets, dropout.seed);
            UNROLL
            for (int w = 0; w < 4; w++)
                vector_store(matrix_at(random_bits, j / 2 + w, i),
                             (Vector)((sets[0].word[w] & UINT32_MAX) | sets[1].word[w] << 32),
                             LANES);
        }
    }
}

/* Tiles on the diagonal are narrow and start at their first key's query, so little is masked. */
bool attention_next_tile(AttentionTile *tile, const Attention *at)
{
    bool causal = at->parameters.causal;
    int64_t key = tile->keys.first + tile->keys.count;
    int64_t left = (causal ? at->queries.first + at->queries.count : at->rows.count) - key;
    if (left == 0)
        return false;
    bool diagonal = causal && key >= at->queries.first;
    if (causal && !diagonal)
        left = at->queries.first - key;
    *tile = (AttentionTile){{key, smaller(left, diagonal ? DIAGONAL_KEYS : KEYS)},
                            diagonal ? key - at->queries.first : 0,
                            round_up(at->queries.count, LANES)};
    attention_multiply_keys(at->scores, at, *tile, at->k, at->q_transposed);
    if (diagonal)
        causal_mask(at, *tile);
    for (int64_t j = tile->keys.count; j % INTERLEAVE; j++)
        for (int64_t i = tile->first; i < tile->end; i += LANES)
            vector_store(matrix_at(at->scores, j, i), vector_of(-INFINITY), LANES);
    if (at->random_bits.data)
        draw_random_bits(at, *tile);
    return true;
}
