/* Embedding lookup, and its gradient. */
#include "kernels/cpu/simd/columns.h"
#include "kernels/sequence.h"

#include <assert.h>

enum { NO_ROW = -1 };

/* A row that nothing is added to. */
static void keep_base(TypedPointer to, TypedPointer base, int64_t at, int64_t columns)
{
    if (!base.data)
        memset(typed_from(to, at).data, 0, columns * type_bytes(to.bf16 ? TYPE_BF16 : TYPE_F32));
    else if (base.data != to.data)
        typed_copy(typed_from(to, at), typed_from(base, at), columns);
}

static void gather_rows(const void *context, Range range)
{
    const Call *call = context;
    TypedPointer embedding = typed_of(&call->in[0]);
    const int32_t *rows = call->in[1].data;
    TypedPointer base = typed_of(&call->in[2]);
    TypedPointer y = typed_of(&call->out[0]);
    int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t r = range.first; r < range.first + range.count; r++) {
        if (rows[r] < 0) {
            keep_base(y, base, r * columns, columns);
            continue;
        }
        for (int64_t c = 0; c < columns; c += LANES) {
            Vector value = typed_load(embedding, rows[r] * columns + c, columns - c);
            if (base.data)
                value += typed_load(base, r * columns + c, columns - c);
            typed_store(y, r * columns + c, value, columns - c);
        }
    }
}

void CPU_KERNEL(gather)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->in[1].shape), shape_columns(call->in[0].shape),
                   gather_rows, call);
}

/* The rows of dy that go to one embedding row form a linked list in ascending order, so that each
 * sum is finished, and rounded, once. */
typedef struct Scatter {
    const Call *call;
    int32_t *first; /* [V] */
    int32_t *next;  /* [R] */
} Scatter;

static void link_rows(const Scatter *scatter)
{
    const Call *call = scatter->call;
    const ScatterParameters *parameters = call->parameters;
    const int32_t *rows = call->in[1].data;
    int64_t entries = shape_rows(call->out[0].shape);
    for (int64_t v = 0; v < entries; v++)
        scatter->first[v] = NO_ROW;
    for (int32_t r = (int32_t)shape_rows(call->in[0].shape) - 1; r >= 0; r--) {
        if (rows[r] >= 0 && rows[r] != parameters->fixed_row) {
            scatter->next[r] = scatter->first[rows[r]];
            scatter->first[rows[r]] = r;
        }
    }
}

static void add_row(ColumnSums sums, int64_t term, TypedPointer rows, int64_t row)
{
    int64_t columns = sums.columns;
    for (int64_t c = 0; c < columns; c += LANES)
        column_sums_add(sums, c, typed_load(rows, row * columns + c, columns - c));
    column_sums_end_row(sums, term);
}

static void scatter_row(const Scatter *scatter, ColumnSums sums, int64_t v)
{
    TypedPointer base = typed_of(&scatter->call->in[2]);
    TypedPointer dembedding = typed_of(&scatter->call->out[0]);
    if (scatter->first[v] == NO_ROW) {
        keep_base(dembedding, base, v * sums.columns, sums.columns);
        return;
    }
    int64_t terms = 0;
    if (base.data)
        add_row(sums, terms++, base, v);
    for (int32_t r = scatter->first[v]; r != NO_ROW; r = scatter->next[r])
        add_row(sums, terms++, typed_of(&scatter->call->in[0]), r);
    column_sums_finish(typed_from(dembedding, v * sums.columns), sums);
}

static void scatter_rows(const void *context, Worker *worker)
{
    const Scatter *scatter = context;
    const Shape embedding = scatter->call->out[0].shape;
    const ColumnSums sums = column_sums_new(&worker->scratch, shape_columns(embedding));
    while (next_piece(worker)) {
        assert(sums.recent && sums.totals);
        const Range entries = worker_range(worker, shape_rows(embedding));
        for (int64_t v = entries.first; v < entries.first + entries.count; v++)
            scatter_row(scatter, sums, v);
    }
}

void CPU_KERNEL(scatter)(const Call *call, CpuLaunch *launch)
{
    const Shape embedding = call->out[0].shape;
    Scatter scatter = {.call = call};
    scatter.first = SCRATCH_NEW(&launch->shared, int32_t, shape_rows(embedding));
    scatter.next = SCRATCH_NEW(&launch->shared, int32_t, shape_rows(call->in[0].shape));
    if (!launch->sizing)
        link_rows(&scatter);
    for_each_piece(launch, pieces_for(launch, shape_rows(embedding), shape_columns(embedding)),
                   scatter_rows, &scatter);
}
