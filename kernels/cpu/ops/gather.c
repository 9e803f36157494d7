/* Embedding lookup, and its gradient. */
#include "kernels/cpu/simd/columns.h"
#include "kernels/sequence.h"

enum { NO_ROW = -1 };

/* A row that nothing is added to. */
static void keep_base(TypedPointer to, TypedPointer base, int64_t at, int64_t columns)
{
    if (!base.data)
        memset(typed_from(to, at).data, 0, columns * type_bytes(to.bf16 ? TYPE_BF16 : TYPE_F32));
    else if (base.data != to.data)
        typed_copy(typed_from(to, at), typed_from(base, at), columns);
}

static void run_gather(const Call *call, void *scratch)
{
    (void)scratch;
    TypedPointer embedding = typed_of(&call->in[0]);
    const int32_t *rows = call->in[1].data;
    TypedPointer base = typed_of(&call->in[2]);
    TypedPointer y = typed_of(&call->out[0]);
    int64_t count = shape_elements(call->in[1].shape);
    int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t r = 0; r < count; r++) {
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

/* The rows of dy that go to one embedding row form a linked list in ascending order, so that each
 * sum is finished, and rounded, once. */
typedef struct Scatter {
    int32_t *first; /* [V] */
    int32_t *next;  /* [R] */
    ColumnSums sums;
} Scatter;

static Scatter scatter_new(Scratch *scratch, const Call *call)
{
    Scatter scatter;
    scatter.first = SCRATCH_NEW(scratch, int32_t, shape_rows(call->out[0].shape));
    scatter.next = SCRATCH_NEW(scratch, int32_t, shape_rows(call->in[0].shape));
    scatter.sums = column_sums_new(scratch, shape_columns(call->in[0].shape));
    return scatter;
}

static int64_t scatter_scratch_bytes(const Call *call)
{
    Scratch scratch = {0};
    scatter_new(&scratch, call);
    return scratch.bytes;
}

static void link_rows(Scatter *scatter, const Call *call)
{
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

__attribute__((nonnull)) static void run_scatter(const Call *call, void *scratch)
{
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer base = typed_of(&call->in[2]);
    TypedPointer dembedding = typed_of(&call->out[0]);
    int64_t entries = shape_rows(call->out[0].shape);
    int64_t columns = shape_columns(call->out[0].shape);
    Scatter scatter = scatter_new(&(Scratch){scratch, 0}, call);
    link_rows(&scatter, call);
    for (int64_t v = 0; v < entries; v++) {
        if (scatter.first[v] == NO_ROW) {
            keep_base(dembedding, base, v * columns, columns);
            continue;
        }
        int64_t terms = 0;
        if (base.data)
            add_row(scatter.sums, terms++, base, v);
        for (int32_t r = scatter.first[v]; r != NO_ROW; r = scatter.next[r])
            add_row(scatter.sums, terms++, dy, r);
        column_sums_finish(typed_from(dembedding, v * columns), scatter.sums);
    }
}

CPU_KERNEL(gather) = {.run = run_gather};
CPU_KERNEL(scatter) = {.run = run_scatter, .scratch_bytes = scatter_scratch_bytes};
