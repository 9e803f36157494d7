/* The arguments of decode.cu. */
#pragma once

#include "kernels/cuda/common/launch.h"

/* The KEY_BLOCK of kernels/decode.h, which only the host compiles. */
enum { BLOCK_KEYS = 64 };

typedef struct MatvecArguments {
    float *y;
    const float *x;
    const void *w;
    const float *addend;
    float alpha;
    uint32_t inputs;
    uint32_t outputs;
    uint32_t lanes; /* for a weight [K, N]: the vectors of a row that one block takes */
} MatvecArguments;

typedef struct CacheStoreArguments {
    float *keys;
    float *values;
    const float *k;
    const float *v;
    const int32_t *positions;
    uint32_t stride; /* of k and v */
    uint32_t width;  /* G D */
    uint32_t count;  /* T G D */
    uint32_t length;
    uint32_t size;
} CacheStoreArguments;

/* A block takes one head and one chunk of BLOCK_THREADS positions. */
typedef struct CachedAttentionArguments {
    float *y;
    float *partials; /* [H, chunks, D]: the values, weighted by e^(score - largest) */
    float *softmax;  /* [H, chunks, 2]: the largest score, and the sum of those weights */
    const float *q;
    const float *keys;
    const float *values;
    const int32_t *position;
    uint32_t heads;
    uint32_t group; /* H / G */
    uint32_t chunks;
    uint32_t length;
    uint32_t size;
    float scale;
} CachedAttentionArguments;
