/* Asks for memory that is needed next, a few lines with each block of a product. More at once
 * would only queue, and hold the arithmetic up. */
#pragma once

#include "kernels/cpu/vector/flow.h"

#define LINE_BYTES (4 * LINE_FLOATS)

/* Some columns of some rows, counted in bytes. A zeroed one is empty. */
typedef struct Fetch {
    const char *data;
    int64_t width, stride;
    int64_t at, row, end; /* the next line within its row, that row, and past the last row */
    int64_t lines_per_block;
    const struct Fetch *then; /* may be NULL */
} Fetch;

static inline Fetch fetch_of(Flow flow, int64_t stride, int64_t rows, int64_t columns,
                             int64_t lines_per_block)
{
    int64_t bytes = flow.bf16 ? 2 : 4;
    return (Fetch){flow.data, columns * bytes, stride * bytes, .end = rows * stride * bytes,
                   .lines_per_block = lines_per_block};
}

INLINE void fetch_some(Fetch *fetch)
{
    if (fetch->row >= fetch->end && fetch->then)
        *fetch = *fetch->then;
    int64_t at = fetch->at;
    int64_t row = fetch->row;
    for (int64_t i = 0; i < fetch->lines_per_block && row < fetch->end; i++) {
        __builtin_prefetch(fetch->data + row + at, 0, 2);
        at += LINE_BYTES;
        if (at >= fetch->width) {
            at = 0;
            row += fetch->stride;
        }
    }
    fetch->at = at;
    fetch->row = row;
}
