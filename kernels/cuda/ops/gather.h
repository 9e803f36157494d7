/* The arguments of gather.cu. */
#pragma once

#include "kernels/cuda/common/launch.h"

/* Without `rows`, y is the base or zeros. */
typedef struct GatherArguments {
    void *y;
    const void *embedding;
    const int32_t *rows;
    const void *base;
    uint32_t count; /* of y's elements */
    uint32_t columns;
    DataType embedding_type;
} GatherArguments;

enum {
    SORT_CHUNK = 1024,
    SCATTER_PIECE = 32, /* sorted keys; no thread adds more rows of dy than this */
    SCATTER_LANES = 8,  /* vectors, in a block that adds up pieces */
};

/* A key has the embedding's row in its high half, and the row of dy in its low half. */
typedef struct ScatterArguments {
    void *dembedding;
    uint64_t *chunks; /* the keys, sorted within each chunk */
    uint64_t *keys;   /* sorted */
    float *partials;  /* [pieces, 2, columns]: of the run that starts a piece, and of its last */
    const void *dy;
    const int32_t *rows;
    int32_t fixed_row;
    uint32_t row_count;
    uint32_t key_count; /* whole chunks, and more than the rows */
    uint32_t columns;
    uint32_t column_tiles; /* of SCATTER_LANES vectors */
} ScatterArguments;
