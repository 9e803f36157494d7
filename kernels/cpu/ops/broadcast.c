/* Sums and products whose operands broadcast, and the sum along an axis that is their gradient. */
#include "kernels/cpu/simd/columns.h"
#include "kernels/cpu/simd/row_sum.h"
#include "kernels/general.h"

#include <assert.h>

enum { ROWS_AXIS = MAX_RANK - 2, COLUMNS_AXIS, TILE_COLUMNS = 1024 };

/* An operand along the last two dimensions of y. */
typedef struct BlockOperand {
    TypedPointer first;
    int64_t row_stride;
    bool stretches; /* along a row */
} BlockOperand;

INLINE Vector load_operand(BlockOperand operand, int64_t row, int64_t column, int64_t left)
{
    int64_t at = row * operand.row_stride;
    if (!operand.stretches)
        return typed_load(operand.first, at + column, left);
    if (operand.first.bf16)
        return (Vector)((Words)integers_of(((const uint16_t *)operand.first.data)[at]) << 16);
    return vector_of(((const float *)operand.first.data)[at]);
}

/* Whole rows of y, or a part of one, from element `at` on. */
static void combine_block(const Call *call, int64_t at, BlockOperand a, BlockOperand b,
                          int64_t rows, int64_t columns)
{
    const TypedPointer y = typed_of(&call->out[0]);
    const TypedPointer addend = typed_of(&call->in[2]);
    const bool multiplies = call->kernel == KERNEL_MULTIPLY;
    for (int64_t row = 0; row < rows; row++, at += columns) {
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t left = columns - c;
            Vector u = load_operand(a, row, c, left);
            Vector v = load_operand(b, row, c, left);
            Vector result = multiplies ? u * v : u + v;
            if (addend.data)
                result += typed_load(addend, at + c, left);
            typed_store(y, at + c, result, left);
        }
    }
}

static BlockOperand operand_at(const Tensor *tensor, const uint32_t strides[MAX_RANK],
                               const int64_t index[MAX_RANK])
{
    int64_t at = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        at += index[axis] * strides[axis];
    return (BlockOperand){typed_from(typed_of(tensor), at), strides[ROWS_AXIS],
                          !strides[COLUMNS_AXIS]};
}

static void combine_elements(const void *context, Range range)
{
    const Call *call = context;
    const Broadcast broadcast =
        broadcast_of(call->out[0].shape, call->in[0].shape, call->in[1].shape);
    const uint32_t *dims = broadcast.dims;
    for (int64_t at = range.first, end = at + range.count; at < end;) {
        int64_t index[MAX_RANK];
        for (int64_t axis = COLUMNS_AXIS, rest = at; axis >= 0; rest /= dims[axis--])
            index[axis] = rest % dims[axis];
        int64_t columns = smaller(dims[COLUMNS_AXIS] - index[COLUMNS_AXIS], end - at);
        int64_t rows = 1;
        if (columns == dims[COLUMNS_AXIS])
            rows = smaller(dims[ROWS_AXIS] - index[ROWS_AXIS], (end - at) / columns);
        combine_block(call, at, operand_at(&call->in[0], broadcast.strides[0], index),
                      operand_at(&call->in[1], broadcast.strides[1], index), rows, columns);
        at += rows * columns;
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
        assert(sums.recent && sums.totals);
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
