/* How attention and its gradient are cut up: one head of one sequence at a time, in tiles of keys
 * by queries. The queries lie across the lanes, so a softmax sums no lanes and random words need
 * no shuffling. Operands are copied to scratch as f32, where their rows are close together. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector/fetch.h"
#include "kernels/cpu/vector/matrix.h"
#include "kernels/sequence.h"

enum { QUERIES = 64, KEYS = 64 };
enum { PART_Q, PART_K, PART_V };

typedef struct Attention {
    const Call *call;
    AttentionParameters parameters;
    int64_t size; /* D */
    float scale;  /* 1 / sqrt(D) */

    int64_t next_span;
    Range rows; /* of the sequence */
    int64_t head;
    Range queries; /* within the sequence, as keys are */

    Matrix k, v;          /* [longest, D] */
    Matrix q;             /* [QUERIES, D], times the scale */
    Matrix q_across;      /* its transpose */
    Matrix result_across; /* [D, QUERIES]: y or dq */
    Matrix scores;        /* [KEYS, QUERIES]; minus infinity where hidden */
    Matrix factors;       /* [KEYS, QUERIES], of dropout; NULL without it */
    Fetch *fetches;       /* a chain of the next head's operands */
    Fetch *fetch;         /* its first, or NULL */
} Attention;

/* Some keys, and the columns of the queries that may see them, in whole vectors. */
typedef struct Tile {
    Range keys;
    int64_t first, end;
} Tile;

/* The head's columns of a tensor, from the sequence's first row on. */
typedef struct Head {
    Flow flow;
    int64_t stride;
} Head;

static inline Head head_of(const Attention *at, const Tensor *tensor)
{
    int64_t stride = shape_columns(tensor->shape);
    return (Head){flow_from(flow_of(tensor), at->rows.first * stride + at->head * at->size),
                  stride};
}

static inline Head head_of_part(const Attention *at, const Tensor tensors[3], int part)
{
    return head_of(at, &(Tensor){attention_operands(tensors).part[part], tensors[0].shape});
}

static inline void head_load(Matrix to, const Attention *at, Head from, Range rows)
{
    flow_copy_rows(flow_of_floats(to.data), to.stride,
                   flow_from(from.flow, rows.first * from.stride), from.stride, rows.count,
                   at->size);
}

static inline void head_store(Head to, const Attention *at, Matrix from, Range rows)
{
    flow_copy_rows(flow_from(to.flow, rows.first * to.stride), to.stride, flow_of_floats(from.data),
                   from.stride, rows.count, at->size);
}

/* Where a query of the block has its entry in log_sums. */
static inline int64_t log_sum_index(const Attention *at, int64_t query)
{
    return (at->rows.first + at->queries.first + query) * at->parameters.heads + at->head;
}

#define attention_of PER_ISA(attention_of)
#define attention_next_head PER_ISA(attention_next_head)
#define attention_next_queries PER_ISA(attention_next_queries)
#define attention_next_tile PER_ISA(attention_next_tile)
#define attention_turn PER_ISA(attention_turn)
#define attention_compare PER_ISA(attention_compare)
#define attention_combine PER_ISA(attention_combine)
#define attention_store PER_ISA(attention_store)

Attention attention_of(const Call *call, Scratch *scratch);

/* Steps through the heads of all sequences, and loads k and v. Clears the
 * outputs' padding on the way. */
bool attention_next_head(Attention *at);

/* Steps through the head's blocks of queries, and loads q. */
bool attention_next_queries(Attention *at);

/* Steps through the block's tiles, from a zeroed one, and finds scores and factors. */
bool attention_next_tile(Tile *tile, const Attention *at);

/* Transposes the block's rows, with zeros to fill the last vector. */
void attention_turn(Matrix across, const Attention *at, Matrix rows);

/* products [key, query] = the key's row of `by_key` times the query's column of `across`. */
void attention_compare(Matrix products, const Attention *at, Tile tile, Matrix by_key,
                       Matrix across);

/* Sums the rows of `by_key` into result_across, with weights [key, query]. */
void attention_combine(const Attention *at, Tile tile, Matrix by_key, Matrix weights);

/* Stores result_across times each query's factor. Overwrites q. */
void attention_store(Head to, const Attention *at, const float *factors);
