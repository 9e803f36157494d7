/* The arguments of attention.cu.
 *
 * Our sequences are packed end to end, but the libraries want them padded to one length: a tensor
 * of [sequences, heads, length, head size], in any order of the first three. */
#pragma once

#include "base/batch.h"
#include "kernels/cuda/common/launch.h"
#include "kernels/kernels.h"

typedef struct PaddedShape {
    const int32_t *spans;
    uint32_t sequences;
    uint32_t heads;
    uint32_t length;
    uint32_t head_size;
} PaddedShape;

/* One tensor, both packed and padded. If the two are the same memory, nothing is copied. */
typedef struct PaddedCopy {
    void *packed;
    void *padded;
    uint32_t packed_heads;
    /* Consecutive padded heads for each packed one. Unpacking repeats it, and packing adds them. */
    uint32_t repeats;
    uint32_t packed_stride;
    uint32_t row_stride;
    uint32_t head_stride;
    int64_t sequence_stride;
} PaddedCopy;

enum { MAX_COPIES = 5 };

typedef struct RepackArguments {
    PaddedShape padded;
    PaddedCopy copies[MAX_COPIES];
    uint32_t copy_count;
    uint32_t rows;           /* T */
    float *logsumexp;        /* [T, H], or NULL if it is not copied in this direction */
    float *padded_logsumexp; /* [N, H, S] */

    /* What unpacking also writes for cuDNN, unless they are NULL. */
    int32_t *lengths;
    int64_t *seed;
    int64_t *offset;
    const MicroBatchHeader *place;
    DropoutParameters dropout;
} RepackArguments;

/* The padded length is a multiple of this, the number of dropout decisions in one Philox block. */
enum { SOFTMAX_WIDTH = 8 };

/* For some of the N H score matrices of [S, S]. The void pointers have the call's type. */
typedef struct SoftmaxArguments {
    PaddedShape padded;
    uint32_t first_matrix;
    uint32_t matrices;
    /* The matrices are cut into square tiles of this side, a multiple of SOFTMAX_WIDTH. Those above
     * the diagonal are neither written nor read. Unless it is causal, there is one. */
    uint32_t tile;
    void *probabilities; /* after dropout */
    float *logsumexp;    /* of all matrices */
    float *scores;
    const MicroBatchHeader *place;
    const int32_t *token_indices; /* may be NULL */
    uint32_t longest;
    DropoutParameters dropout;
    DataType type;
    bool causal;

    /* For the gradient only. y and dy are whole padded tensors, and dscores is the gradient of q
     * k'. */
    void *dscores;
    float *dprobabilities;
    const void *y;
    const void *dy;
    float scale;
} SoftmaxArguments;
