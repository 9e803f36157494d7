#include "kernels/cpu/vector/attention_tiles.h"

#include "base/batch.h"
#include "base/random.h"

enum { KEYS_PER_DRAW = 8, QUERIES_PER_DRAW = 16 };
/* For q, k, v, their gradients, y and dy. */
enum { MAX_FETCHES = 8 };
/* The head of a longer sequence would push the present one out of the second cache. */
enum { MAX_FETCHED_LENGTH = 256 };

Attention attention_of(const Call *call, Scratch *scratch)
{
    Attention at = {.call = call, .parameters = *(const AttentionParameters *)call->parameters};
    at.size = attention_operands(call->in).width / at.parameters.heads;
    at.scale = (float)(1 / sqrt((double)at.size));
    at.k = matrix_new(scratch, at.parameters.longest, at.size);
    at.v = matrix_new(scratch, at.parameters.longest, at.size);
    at.q = matrix_new(scratch, QUERIES, at.size);
    at.q_across = matrix_new(scratch, at.size, QUERIES);
    at.result_across = matrix_new(scratch, at.size, QUERIES);
    at.scores = matrix_new(scratch, KEYS, QUERIES);
    if (at.parameters.dropout.threshold > 0)
        at.factors = matrix_new(scratch, KEYS, QUERIES);
    at.fetches = SCRATCH_NEW(scratch, Fetch, MAX_FETCHES);
    return at;
}

static void clear_padding(const Call *call, int64_t first, int64_t end)
{
    for (const Tensor *out = call->out; out < call->out + MAX_OUTPUTS; out++) {
        if (!out->data)
            continue;
        int64_t row_bytes = shape_columns(out->shape) * type_bytes(out->shape.type);
        memset((char *)out->data + first * row_bytes, 0, (end - first) * row_bytes);
    }
}

/* After the last head, the sequence is an empty one at the end of the rows. */
static void advance(Attention *at)
{
    if (at->rows.count > 0 && ++at->head < at->parameters.heads)
        return;
    at->head = 0;
    const Tensor *spans = &at->call->in[ATTENTION_SPANS];
    while (at->next_span < shape_rows(spans->shape)) {
        const int32_t *span = (const int32_t *)spans->data + 2 * at->next_span++;
        at->rows = (Range){span[0], span[1]};
        if (at->rows.count > 0)
            return;
    }
    at->rows = (Range){shape_rows(at->call->in[PART_Q].shape), 0};
}

/* A head's rows lie too far apart for the processor to foresee. The shorter the sequence, the
 * fewer blocks of products share the fetching. */
static Fetch *plan_fetches(const Attention *at)
{
    enum { MOST_LINES = 16, LINES_TIMES_LENGTH = 1024 };
    Attention next = *at;
    advance(&next);
    if (next.rows.count == 0 || next.rows.count > MAX_FETCHED_LENGTH)
        return NULL;
    const Call *call = at->call;
    bool backward = call->kernel == KERNEL_ATTENTION_GRADIENT;
    Head heads[MAX_FETCHES];
    int count = 0;
    if (backward)
        heads[count++] = head_of(&next, &call->in[ATTENTION_DY]);
    heads[count++] = head_of(&next, backward ? &call->in[ATTENTION_Y] : &call->out[0]);
    for (int part = PART_Q; part <= PART_V; part++) {
        heads[count++] = head_of_part(&next, call->in, part);
        if (backward)
            heads[count++] = head_of_part(&next, call->out, part);
    }
    int64_t lines = smaller(MOST_LINES, divide_up(LINES_TIMES_LENGTH, at->rows.count));
    for (int i = 0; i < count; i++) {
        at->fetches[i] = fetch_of(heads[i].flow, heads[i].stride, next.rows.count, at->size, lines);
        at->fetches[i].then = i + 1 < count ? &at->fetches[i + 1] : NULL;
    }
    return at->fetches;
}

bool attention_next_head(Attention *at)
{
    int64_t end = at->rows.first + at->rows.count;
    advance(at);
    if (at->head == 0)
        clear_padding(at->call, end, at->rows.first);
    if (at->rows.count == 0)
        return false;
    at->fetch = plan_fetches(at);
    Range keys = {0, at->rows.count};
    head_load(at->k, at, head_of_part(at, at->call->in, PART_K), keys);
    head_load(at->v, at, head_of_part(at, at->call->in, PART_V), keys);
    at->queries = (Range){0};
    return true;
}

void attention_turn(Matrix across, const Attention *at, Matrix rows)
{
    int64_t count = at->queries.count;
    int64_t columns = round_up(count, LANES);
    memset(matrix_at(rows, count, 0), 0, (columns - count) * rows.stride * sizeof(float));
    matrix_transpose(across, rows, columns, at->size);
}

bool attention_next_queries(Attention *at)
{
    int64_t first = at->queries.first + at->queries.count;
    at->queries = (Range){first, smaller(QUERIES, at->rows.count - first)};
    if (at->queries.count == 0)
        return false;
    const Head q = head_of_part(at, at->call->in, PART_Q);
    const int64_t size = at->size;
    const Vector scale = vector_of(at->scale);
    for (int64_t i = 0; i < at->queries.count; i++) {
        float *to = matrix_at(at->q, i, 0);
        for (int64_t d = 0; d < size; d += LANES)
            vector_store(to + d, flow_load(q.flow, (first + i) * q.stride + d, size - d) * scale,
                         LANES);
    }
    attention_turn(at->q_across, at, at->q);
    return true;
}

void attention_compare(Matrix products, const Attention *at, Tile tile, Matrix by_key,
                       Matrix across)
{
    matrix_multiply(&(Product){
        .y = {products.data + tile.first, products.stride},
        .a = {matrix_at(by_key, tile.keys.first, 0), .row_stride = by_key.stride,
              .depth_stride = 1},
        .b = {across.data + tile.first, across.stride},
        .rows = tile.keys.count,
        .columns = tile.end - tile.first,
        .depth = at->size,
        .fetch = at->fetch,
    });
}

void attention_combine(const Attention *at, Tile tile, Matrix by_key, Matrix weights)
{
    matrix_multiply(&(Product){
        .y = {at->result_across.data + tile.first, at->result_across.stride},
        .a = {matrix_at(by_key, tile.keys.first, 0), .row_stride = 1,
              .depth_stride = by_key.stride},
        .b = {weights.data + tile.first, weights.stride},
        .rows = at->size,
        .columns = tile.end - tile.first,
        .depth = tile.keys.count,
        .add = tile.keys.first > 0,
        .fetch = at->fetch,
    });
}

static void hide_later_keys(const Attention *at, Tile tile)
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

/* For a fixed number of queries, so that the compiler runs Philox across the lanes. */
static void draw_factors(Matrix factors, DropoutParameters dropout, uint32_t step,
                         const uint32_t *seats, uint32_t block)
{
    Words words[4][QUERIES_PER_DRAW / LANES];
    uint32_t drawn[4][QUERIES_PER_DRAW];
    for (int i = 0; i < QUERIES_PER_DRAW; i++) {
        RandomWords four = random_words(dropout.seed, dropout.stream, step, seats[i], block);
        UNROLL
        for (int w = 0; w < 4; w++)
            drawn[w][i] = four.word[w];
    }
    memcpy(words, drawn, sizeof words);
    UNROLL
    for (int j = 0; j < KEYS_PER_DRAW; j++) {
        UNROLL
        for (int v = 0; v < QUERIES_PER_DRAW / LANES; v++) {
            Integers bits = (Integers)(j % 2 ? words[j / 2][v] >> 16 : words[j / 2][v] & 0xffff);
            vector_store(matrix_at(factors, j, v * LANES),
                         vector_where(bits >= (int32_t)dropout.threshold, vector_of(dropout.scale)),
                         LANES);
        }
    }
}

static void find_factors(const Attention *at, Tile tile)
{
    const ShardPlace *place = at->call->in[ATTENTION_PLACE].data;
    const uint32_t *all_seats = at->call->in[ATTENTION_SEATS].data;
    uint32_t seats[QUERIES] = {0};
    memcpy(seats, all_seats + at->rows.first + at->queries.first,
           at->queries.count * sizeof *seats);
    int64_t element = at->head * MAX_SEQUENCE + tile.keys.first;
    int64_t first = tile.first / QUERIES_PER_DRAW * QUERIES_PER_DRAW;
    for (int64_t j = 0; j < tile.keys.count; j += KEYS_PER_DRAW)
        for (int64_t i = first; i < tile.end; i += QUERIES_PER_DRAW)
            draw_factors((Matrix){matrix_at(at->factors, j, i), at->factors.stride},
                         at->parameters.dropout, place->step, seats + i,
                         (uint32_t)((element + j) / KEYS_PER_DRAW));
}

/* Tiles on the diagonal are narrow and start at their first key's query, so little is hidden. */
bool attention_next_tile(Tile *tile, const Attention *at)
{
    _Static_assert(QUERIES % KEYS == 0, "the diagonal must start a tile");
    bool causal = at->parameters.causal;
    int64_t key = tile->keys.first + tile->keys.count;
    int64_t left = (causal ? at->queries.first + at->queries.count : at->rows.count) - key;
    if (left == 0)
        return false;
    bool diagonal = causal && key >= at->queries.first;
    *tile = (Tile){{key, smaller(left, diagonal ? PANEL : KEYS)},
                   diagonal ? key - at->queries.first : 0,
                   round_up(at->queries.count, LANES)};
    attention_compare(at->scores, at, *tile, at->k, at->q_across);
    if (diagonal)
        hide_later_keys(at, *tile);
    if (at->factors.data)
        find_factors(at, *tile);
    return true;
}

void attention_store(Head to, const Attention *at, const float *factors)
{
    const int64_t size = at->size;
    matrix_transpose(at->q, at->result_across, size, round_up(at->queries.count, LANES));
    for (int64_t i = 0; i < at->queries.count; i++) {
        const float *from = matrix_at(at->q, i, 0);
        Flow row = flow_from(to.flow, (at->queries.first + i) * to.stride);
        Vector factor = vector_of(factors[i]);
        for (int64_t d = 0; d < size; d += LANES)
            flow_store(row, d, vector_load(from + d, size - d) * factor, size - d);
    }
}
