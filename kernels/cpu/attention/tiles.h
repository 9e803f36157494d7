/* How attention and its gradient are tiled: one head of one sequence at a time, in tiles of keys by
 * queries. The queries lie across the SIMD lanes, so a softmax needs no horizontal sums and random
 * words need no shuffles. Operands are packed into scratch: as bf16 pairs where bf16 is native, and
 * else as f32. KN and NK are the layouts of pairs.h. */
#pragma once

#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/exponential.h"
#include "kernels/cpu/simd/prefetch.h"
#include "kernels/sequence.h"

enum { QUERIES = 64, KEYS = 128, DIAGONAL_KEYS = 32 };
enum { PART_Q, PART_K, PART_V };

/* How a call is cut into pieces: each is one head of one sequence, or a whole group. No sum depends
 * on that. */
typedef struct AttentionLoop {
    const Call *call;
    int64_t piece_heads;
    int64_t pieces;
    Matrix dk, dv; /* [H T, D]: each head's part, if the gradient's pieces split groups */
} AttentionLoop;

typedef struct Attention {
    const Call *call;
    int64_t piece_heads;
    AttentionParameters parameters;
    int64_t size;  /* D */
    int64_t group; /* H / G */
    float scale;   /* 1 / sqrt(D) */
    bool pairs;

    int64_t index; /* of the head, among those of all sequences */
    Range rows;    /* of the sequence */
    int64_t head;
    bool has_new_keys; /* unless the thread's last head was of the same group */
    Range queries;     /* within the sequence, as keys are */

    Matrix k;             /* [longest, D], NK */
    Matrix v;             /* the same, but KN in the forward pass */
    Matrix q_transposed;  /* [D, QUERIES] */
    Matrix result;        /* [QUERIES, D]: y or dq */
    Matrix scores;        /* [KEYS, QUERIES], not yet scaled; -infinity where masked */
    Matrix random_bits;   /* [KEYS / 2, QUERIES]: dropout's, a word for two keys; or NULL */
    Prefetch *prefetches; /* a chain of the next head's operands */
    Prefetch *prefetch;   /* its first, or NULL */
} Attention;

/* Some keys, and the columns of the queries that may see them, in whole vectors. */
typedef struct AttentionTile {
    Range keys;
    int64_t first, end;
} AttentionTile;

/* The head's columns of a tensor, from a row of the sequence on. */
static inline MatrixView head_of(const Attention *at, const Tensor *tensor, int64_t row)
{
    return view_from((MatrixView){typed_of(tensor), shape_columns(tensor->shape)},
                     at->rows.first + row, at->head * at->size);
}

static inline MatrixView head_of_part(const Attention *at, const Tensor tensors[3], int part,
                                      int64_t row)
{
    AttentionOperands operands = attention_operands(tensors);
    TypedPointer pointer = {operands.part[part], typed_of(tensors).bf16};
    MatrixView all = {pointer, part == PART_Q ? operands.stride : operands.key_stride};
    int64_t head = part == PART_Q ? at->head : at->head / at->group;
    return view_from(all, at->rows.first + row, head * at->size);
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

/* What dropout multiplies a vector of queries' weights by, at one key of the tile. */
INLINE Vector dropout_factor(Matrix random_bits, DropoutParameters dropout, int64_t pair,
                             bool second, int64_t column)
{
    Words words = (Words)vector_load(matrix_at(random_bits, pair, column), LANES);
    Integers bits = (Integers)(second ? words >> 16 : words & 0xffff);
    return vector_where(bits >= (int32_t)dropout.threshold, vector_of(dropout.scale));
}

/* Stores the weights of two keys for attention_multiply_values. That may be over their scores. */
INLINE void store_weights(Matrix to, int64_t pair, int64_t column, const Vector two[2], bool pairs)
{
    if (NATIVE_BF16 && pairs) {
        vector_store(matrix_at(to, pair, column), pairs_of(two[0], two[1]), LANES);
    } else {
        vector_store(matrix_at(to, 2 * pair, column), two[0], LANES);
        vector_store(matrix_at(to, 2 * pair + 1, column), two[1], LANES);
    }
}

/* Where a query of the block has its entry in logsumexp. */
static inline int64_t logsumexp_index(const Attention *at, int64_t query)
{
    return (at->rows.first + at->queries.first + query) * at->parameters.heads + at->head;
}

#define attention_loop PER_ISA(attention_loop)
#define attention_of PER_ISA(attention_of)
#define attention_go_to_head PER_ISA(attention_go_to_head)
#define attention_next_head PER_ISA(attention_next_head)
#define attention_next_queries PER_ISA(attention_next_queries)
#define attention_next_tile PER_ISA(attention_next_tile)
#define attention_multiply_keys PER_ISA(attention_multiply_keys)
#define attention_multiply_values PER_ISA(attention_multiply_values)

AttentionLoop attention_loop(const Call *call, const CpuLaunch *launch);
Attention attention_of(const AttentionLoop *loop, Scratch *scratch);

void attention_go_to_head(Attention *at, int64_t index);

/* Steps through a thread's heads, and loads k if it is new. Clears the outputs' padding on the way.
 */
bool attention_next_head(Attention *at, Worker *worker);

/* Steps through the head's blocks of queries, and loads q. */
bool attention_next_queries(Attention *at);

/* Steps through the block's tiles, from a zeroed one, and computes scores and random bits. Masked
 * keys follow, up to a multiple of INTERLEAVE. */
bool attention_next_tile(AttentionTile *tile, const Attention *at);

/* scores [key, query] = by_key [key, D] (NK) times transposed [D, query]. */
void attention_multiply_keys(Matrix scores, const Attention *at, AttentionTile tile, Matrix by_key,
                             Matrix transposed);

/* result [query, D] += the weights of store_weights, transposed, times by_key [key, D] (KN). */
void attention_multiply_values(const Attention *at, AttentionTile tile, Matrix by_key,
                               Matrix weights);
