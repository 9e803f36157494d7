#include "kernels/cpu/simd/typed_pointer.h"
#include "kernels/general.h"

/* Columns `first` to `end` of y, of a row that starts at element `row`. They are those of x from
 * element `from` on, or zeros if x is absent. */
static void fill_columns(const Call *call, int64_t row, int64_t first, int64_t end, TypedPointer x,
                         int64_t from)
{
    const TypedPointer y = typed_of(&call->out[0]);
    const TypedPointer addend = typed_of(&call->in[SPLICE_ADDEND]);
    if (!x.data && addend.data == y.data)
        return;
    for (int64_t c = first; c < end; c += LANES, from += LANES) {
        Vector value = x.data ? typed_load(x, from, end - c) : vector_of(0);
        if (addend.data) {
            Vector added = typed_load(addend, row + c, end - c);
            value = x.data ? value + added : added;
        }
        typed_store(y, row + c, value, end - c);
    }
}

/* Ranges are of elements, since y may be a few very long rows. */
static void splice_elements(const void *context, Range range)
{
    const Call *call = context;
    const SpliceParameters *splice = call->parameters;
    const TypedPointer zeros = {0};
    int64_t rows[SPLICE_PARTS];
    for (int i = 0; i < splice->part_count; i++)
        rows[i] = shape_elements(call->in[i].shape) / splice->parts[i].columns;
    const int64_t last = range.first + range.count;
    for (int64_t row = range.first / splice->columns; row * splice->columns < last; row++) {
        const int64_t start = row * splice->columns;
        const int64_t end = smaller(splice->columns, last - start);
        int64_t done = larger(0, range.first - start);
        for (int i = 0; i < splice->part_count; i++) {
            const SplicePart *part = &splice->parts[i];
            int64_t first = larger(done, smaller(part->to, end));
            int64_t from = (row < rows[i] ? row : row % rows[i]) * part->columns + part->from;
            if (first > done)
                fill_columns(call, start, done, first, zeros, 0);
            done = larger(first, smaller(part->to + part->count, end));
            fill_columns(call, start, first, done, typed_of(&call->in[i]), from + first - part->to);
        }
        if (end > done)
            fill_columns(call, start, done, end, zeros, 0);
    }
}

void CPU_KERNEL(splice)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->out[0].shape), 1, splice_elements, call);
}
