/* Asks for memory that is needed next, a few lines at a time during a product. More at once
 * would only queue, and hold the arithmetic up. */
#pragma once

#include "kernels/cpu/simd/typed_pointer.h"

#define LINE_BYTES (4 * LINE_FLOATS)

/* Some columns of some rows, counted in bytes. A zeroed one is empty. */
typedef struct Prefetch {
    const char *data;
    int64_t width, stride;
    int64_t at, row, end; /* the next line within its row, that row, and past the last row */
    int64_t lines_per_block;
    const struct Prefetch *then; /* may be NULL */
    int64_t lines_per_run;       /* matrix_multiply's own */
    bool firm; /* asks for the first cache, which gets more through when memory is busy */
} Prefetch;

static inline Prefetch fetch_of(TypedPointer pointer, int64_t stride, int64_t rows, int64_t columns,
                                int64_t lines_per_block)
{
    int64_t bytes = pointer.bf16 ? 2 : 4;
    if (stride == columns) {
        stride = columns = rows * columns;
        rows = 1;
    }
    return (Prefetch){pointer.data, columns * bytes, stride * bytes, .end = rows * stride * bytes,
                      .lines_per_block = lines_per_block};
}

INLINE void fetch_lines(Prefetch *fetch, int64_t lines)
{
    int64_t bytes = lines * LINE_BYTES;
    while (bytes > 0) {
        if (fetch->row >= fetch->end) {
            if (!fetch->then)
                return;
            *fetch = *fetch->then;
            fetch->lines_per_run = lines;
            continue;
        }
        const char *row = fetch->data + fetch->row;
        int64_t at = fetch->at;
        int64_t end = smaller(fetch->width, at + bytes);
        for (; fetch->firm && at < end; at += LINE_BYTES)
            __builtin_prefetch(row + at);
        for (; at < end; at += LINE_BYTES)
            __builtin_prefetch(row + at, 0, 2);
        bytes -= at - fetch->at;
        fetch->at = at < fetch->width ? at : 0;
        fetch->row += at < fetch->width ? 0 : fetch->stride;
    }
}

INLINE void fetch_some(Prefetch *fetch)
{
    fetch_lines(fetch, fetch->lines_per_block);
}

/* Has the first lead through them all, spread evenly over so many blocks. */
static inline void fetch_chain(Prefetch *fetches, int count, int64_t blocks)
{
    int64_t lines = 0;
    for (int i = 0; i < count; i++)
        if (fetches[i].end > 0)
            lines += fetches[i].end / fetches[i].stride * divide_up(fetches[i].width, LINE_BYTES);
    for (int i = 0; i < count; i++) {
        fetches[i].lines_per_block = divide_up(lines, larger(1, blocks));
        fetches[i].then = i + 1 < count ? &fetches[i + 1] : NULL;
    }
}
