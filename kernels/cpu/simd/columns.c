#include "kernels/cpu/simd/columns.h"

typedef struct ColumnSlices {
    const ColumnLoop *loop;
    PartialSums partials[MAX_COLUMN_SUMS];
    int count;
} ColumnSlices;

static void sum_slices(const void *context, Worker *worker)
{
    const ColumnSlices *slices = context;
    const ColumnLoop *loop = slices->loop;
    const Shape x = loop->call->in[0].shape;
    ColumnSums sums[MAX_COLUMN_SUMS];
    for (int i = 0; i < slices->count; i++)
        sums[i] = loop->totals[i]->data ? column_sums_new(&worker->scratch, shape_columns(x))
                                        : (ColumnSums){0};
    void *own = scratch_take(&worker->scratch, loop->own_bytes);
    while (next_piece(worker)) {
        Range rows = aligned_part(shape_rows(x), TERMS_PER_SUM, worker->pieces, worker->piece);
        loop->add_rows(loop->call, rows, sums, own);
        for (int i = 0; i < slices->count; i++)
            column_sums_finish(partial_sums_of(&slices->partials[i], worker->piece), sums[i]);
    }
}

void sum_columns(CpuLaunch *launch, const ColumnLoop *loop)
{
    const Shape x = loop->call->in[0].shape;
    int64_t least = larger(TERMS_PER_SUM, MIN_SLICE_ELEMENTS / shape_columns(x));
    ColumnSlices slices = {.loop = loop};
    int64_t pieces = slices_for(shape_rows(x), least);
    for (int i = 0; i < MAX_COLUMN_SUMS && loop->totals[i]; i++) {
        slices.partials[slices.count++] = partial_sums_new(launch, loop->totals[i], pieces, false);
        pieces = slices.partials[i].slices;
    }
    for_each_piece(launch, pieces, sum_slices, &slices);
    for (int i = 0; i < slices.count; i++)
        partial_sums_combine(launch, &slices.partials[i]);
}
