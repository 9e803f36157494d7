/* Sums and products whose operands broadcast, and the sum along an axis that is their gradient. */
#include "kernels/cpu/simd/columns.h"
#include "kernels/cpu/simd/row_sum.h"
#include "kernels/general.h"

enum { LAST_AXIS = MAX_RANK - 1, TILE_COLUMNS = 1024 };

/* An operand along the last dimension of y: consecutive elements, or one for them all. */
typedef struct RunOperand {
    TypedPointer first;
    bool stretches;
} RunOperand;

INLINE void combine_run(TypedPointer y, RunOperand a, RunOperand b, TypedPointer addend,
                        int64_t count, bool multiplies)
{
    const Vector a_first = vector_of(a.stretches ? typed_load(a.first, 0, 1)[0] : 0);
    const Vector b_first = vector_of(b.stretches ? typed_load(b.first, 0, 1)[0] : 0);
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        Vector u = a.stretches ? a_first : typed_load(a.first, i, left);
        Vector v = b.stretches ? b_first : typed_load(b.first, i, left);
        Vector result = multiplies ? u * v : u + v;
        if (addend.data)
            result += typed_load(addend, i, left);
        typed_store(y, i, result, left);
    }
}

static TypedPointer optional_from(const Tensor *tensor, int64_t at)
{
    return tensor->data ? typed_from(typed_of(tensor), at) : (TypedPointer){0};
}

INLINE RunOperand operand_at(const Tensor *tensor, const uint32_t strides[MAX_RANK],
                             const int64_t index[MAX_RANK])
{
    int64_t at = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        at += index[axis] * strides[axis];
    return (RunOperand){typed_from(typed_of(tensor), at), !strides[LAST_AXIS]};
}

static void combine_elements(const void *context, Range range)
{
    const Call *call = context;
    const Broadcast broadcast =
        broadcast_of(call->out[0].shape, call->in[0].shape, call->in[1].shape);
    int64_t index[MAX_RANK];
    for (int64_t axis = LAST_AXIS, rest = range.first; axis >= 0; rest /= broadcast.dims[axis--])
        index[axis] = rest % broadcast.dims[axis];
    for (int64_t at = range.first, end = at + range.count; at < end;) {
        int64_t count = smaller(broadcast.dims[LAST_AXIS] - index[LAST_AXIS], end - at);
        combine_run(typed_from(typed_of(&call->out[0]), at),
                    operand_at(&call->in[0], broadcast.strides[0], index),
                    operand_at(&call->in[1], broadcast.strides[1], index),
                    optional_from(&call->in[2], at), count, call->kernel == KERNEL_MULTIPLY);
        at += count;
        index[LAST_AXIS] = 0;
        for (int axis = LAST_AXIS - 1; axis >= 0 && ++index[axis] == broadcast.dims[axis]; axis--)
            index[axis] = 0;
    }
}

void CPU_KERNEL(multiply)(const Call *call, CpuLaunch *launch)
{
    for_each_range(launch, shape_elements(call->out[0].shape), 1, combine_elements, call);
}

void CPU_KERNEL(broadcast_add)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(multiply)(call, launch);
}

/* An item of work is one slice of a group's rows, and one tile of their columns. */
typedef struct AxisSum {
    SumAxisParameters sizes;
    TypedPointer x, factor;
    PartialSums y;
    int64_t tiles, items;
} AxisSum;

INLINE Vector load_terms(const AxisSum *sum, int64_t at, int64_t left)
{
    Vector terms = typed_load(sum->x, at, left);
    return sum->factor.data ? terms * typed_load(sum->factor, at, left) : terms;
}

/* With one column, the terms are consecutive. */
static void sum_run(TypedPointer to, AxisSum sum, Range terms)
{
    RowSum total = {0};
    for (int64_t i = 0; i < terms.count; i += LANES)
        row_sum_add(&total, i, load_terms(&sum, terms.first + i, terms.count - i));
    typed_store(to, 0, vector_of((float)row_sum_total(total)), 1);
}

static void sum_tile(TypedPointer to, AxisSum sum, Range rows, int64_t column, ColumnSums sums)
{
    sums.columns = smaller(TILE_COLUMNS, sum.sizes.columns - column);
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t at = (rows.first + row) * sum.sizes.columns + column;
        for (int64_t c = 0; c < sums.columns; c += LANES)
            column_sums_add(sums, c, load_terms(&sum, at + c, sums.columns - c));
        column_sums_end_row(sums, row);
    }
    column_sums_finish(to, sums);
}

static void sum_items(const void *context, Worker *worker)
{
    const AxisSum *sum = context;
    const SumAxisParameters sizes = sum->sizes;
    ColumnSums sums = column_sums_new(&worker->scratch, smaller(TILE_COLUMNS, sizes.columns));
    while (next_piece(worker)) {
        Range items = worker_range(worker, sum->items);
        for (int64_t item = items.first; item < items.first + items.count; item++) {
            int64_t column = item % sum->tiles * TILE_COLUMNS;
            int64_t slice = item / sum->tiles % sum->y.slices;
            int64_t group = item / sum->tiles / sum->y.slices;
            Range rows = range_part(sizes.rows, sum->y.slices, slice);
            rows.first += group * sizes.rows;
            TypedPointer to =
                typed_from(partial_sums_of(&sum->y, slice), group * sizes.columns + column);
            if (sizes.columns == 1)
                sum_run(to, *sum, rows);
            else
                sum_tile(to, *sum, rows, column, sums);
        }
    }
}

void CPU_KERNEL(sum_axis)(const Call *call, CpuLaunch *launch)
{
    const SumAxisParameters sizes = *(const SumAxisParameters *)call->parameters;
    AxisSum sum = {sizes, typed_of(&call->in[0]), typed_of(&call->in[1]),
                   .tiles = divide_up(sizes.columns, TILE_COLUMNS)};
    int64_t least = larger(TERMS_PER_SUM, MIN_SLICE_ELEMENTS / sizes.columns);
    int64_t slices =
        smaller(slices_for(sizes.rows, least), slices_for(MAX_SLICES, sizes.groups * sum.tiles));
    sum.y = partial_sums_new(launch, &call->out[0], slices, false);
    sum.items = sizes.groups * sum.y.slices * sum.tiles;
    int64_t size = shape_elements(call->in[0].shape) / sum.items;
    for_each_piece(launch, pieces_for(launch, sum.items, size), sum_items, &sum);
    partial_sums_combine(launch, &sum.y);
}
