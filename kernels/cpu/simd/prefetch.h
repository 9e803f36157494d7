/* Software prefetching of what is needed next, a few cache lines at a time during a GEMM. More at
 * once would only queue, and stall the arithmetic. */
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
} Prefetch;

static inline Prefetch prefetch_of(TypedPointer pointer, int64_t stride, int64_t rows,
                                   int64_t columns, int64_t lines_per_block)
{
    int64_t bytes = pointer.bf16 ? 2 : 4;
    if (stride == columns) {
        stride = columns = rows * columns;
        rows = 1;
    }
    return (Prefetch){pointer.data, columns * bytes, stride * bytes, .end = rows * stride * bytes,
                      .lines_per_block = lines_per_block};
}

INLINE void prefetch_lines(Prefetch *prefetch, int64_t lines)
{
    int64_t bytes = lines * LINE_BYTES;
    while (bytes > 0) {
        if (prefetch->row >= prefetch->end) {
            if (!prefetch->then)
                return;
            *prefetch = *prefetch->then;
            prefetch->lines_per_run = lines;
            continue;
        }
        const char *row = prefetch->data + prefetch->row;
        int64_t at = prefetch->at;
        int64_t end = smaller(prefetch->width, at + bytes);
        for (; at < end; at += LINE_BYTES)
            __builtin_prefetch(row + at);
        bytes -= at - prefetch->at;
        prefetch->at = at < prefetch->width ? at : 0;
        prefetch->row += at < prefetch->width ? 0 : prefetch->stride;
    }
}

INLINE void prefetch_some(Prefetch *prefetch)
{
    prefetch_lines(prefetch, prefetch->lines_per_block);
}

/* Chains the others behind the first, and spreads all their lines evenly over this many blocks. */
static inline void prefetch_chain(Prefetch *prefetches, int count, int64_t blocks)
{
    int64_t lines = 0;
    for (int i = 0; i < count; i++)
        if (prefetches[i].end > 0)
            lines += prefetches[i].end / prefetches[i].stride *
                     divide_up(prefetches[i].width, LINE_BYTES);
    for (int i = 0; i < count; i++) {
        prefetches[i].lines_per_block = divide_up(lines, larger(1, blocks));
        prefetches[i].then = i + 1 < count ? &prefetches[i + 1] : NULL;
    }
}
