/* The arguments of attention.cu.
 *
 * The libraries want every sequence in a block of one size. A grid is such a tensor, of
 * [sequences, heads, length, head size] in any order of the first three. */
#pragma once

#include "base/batch.h"
#include "kernels/cuda/common/launch.h"
#include "kernels/kernels.h"

typedef struct Grid {
    const int32_t *spans;
    uint32_t sequences;
    uint32_t heads;
    uint32_t length;
    uint32_t head_size;
} Grid;

/* One tensor, both as packed rows and as a grid. If they are the same memory, no value moves. */
typedef struct Move {
    void *packed;
    void *grid;
    uint32_t packed_stride;
    uint32_t row_stride;
    uint32_t head_stride;
    int64_t sequence_stride;
} Move;

enum { MAX_MOVES = 5 };

typedef struct RegridArguments {
    Grid grid;
    Move moves[MAX_MOVES];
    uint32_t move_count;
    uint32_t rows;        /* T */
    float *logsumexp;     /* [T, H], or NULL if they do not go this way */
    float *grid_log_sums; /* [N, H, S] */

    /* What unpacking also writes for cuDNN, unless they are NULL. */
    int32_t *lengths;
    int64_t *seed;
    int64_t *offset;
    const MicroBatchPlace *place;
    DropoutParameters dropout;
} RegridArguments;

/* The grid's length is a multiple of this, which is what one draw of dropout serves. */
enum { SOFTMAX_PACK = 8 };

/* For some of the grid's N H matrices of [S, S]. Those that are not floats have the call's type. */
typedef struct SoftmaxArguments {
    Grid grid;
    uint32_t first_matrix;
    uint32_t matrices;
    void *probabilities; /* after dropout */
    float *logsumexp;    /* of the whole grid */
    float *scores;
    const MicroBatchPlace *place;
    const int32_t *token_indices;
    DropoutParameters dropout;
    DataType type;
    bool causal;

    /* The gradient's. y and dy are whole grids, and dscores is that of q k'. */
    void *dscores;
    float *dprobabilities;
    const void *y;
    const void *dy;
    float scale;
} SoftmaxArguments;
