/* The kernels that generate text, one token at a time. The conventions are those of kernels.h, and
 * all tensors are f32 unless marked. */
#pragma once

#include "kernels/backend.h"

/* matvec: x [1, K], w, addend? [N] -> y [1, N]. The matmul of one row, with its parameters but
 * never transpose_a. w is f32 or bf16, which is widened exactly. y may be the addend. */

/* A layer's key-value cache has room for L positions of G heads of size D:
 *     keys [G, L / KEY_BLOCK, D, KEY_BLOCK], values [G, L, D].
 * A block of keys is transposed, so that neighbouring lanes compute neighbouring scores.
 *
 * cache_store: q, k?, v?, positions [T] i32 -> keys, values.
 * k and v are [T, G D]; or they are absent, and end each row of q. Row t goes to positions[t],
 * unless that is negative. No two are equal, and the rest of the cache stays as it is.
 *
 * cached_attention: q [1, H D or more], keys, values, position [1] i32 -> y [1, H D].
 * Head h has y = softmax(q k' / sqrt(D)) v, over the positions from 0 to `position` of the cache's
 * head h / (H / G). Later positions may hold anything. */
enum { KEY_BLOCK = 64 };

/* What cache_store reads. */
typedef struct CacheSource {
    const float *k, *v;
    int64_t stride; /* from one row to the next */
} CacheSource;

static inline CacheSource cache_source(const Call *call)
{
    const int64_t *values = call->out[1].shape.dims;
    int64_t width = values[0] * values[2];
    if (call->in[1].shape.rank)
        return (CacheSource){call->in[1].data, call->in[2].data, width};
    int64_t stride = shape_columns(call->in[0].shape);
    const float *end = (const float *)call->in[0].data + stride;
    return (CacheSource){end - 2 * width, end - width, stride};
}
