/* The kernels of kernels/general.h. All but the sum are exact. */
#include "kernels/general.h"

#include "tests/kernels/references/references.h"

static Shape typed(Shape shape, const Case *row, bool stays_f32)
{
    shape.type = stays_f32 ? TYPE_F32 : case_type(row);
    return shape;
}

static void pose_result(Problem *problem, Shape y, int addend)
{
    problem->out[0] = operand_zeros(problem, typed(y, problem->row, problem->row->widened));
    if (problem->row->residual)
        problem->in[addend] = operand_plain(problem, problem->out[0].shape);
}

/* Counted from the last. */
static int64_t dim_back(Shape shape, int back)
{
    return back < shape.rank ? shape.dims[shape.rank - 1 - back] : 1;
}

static void pose_broadcast(Problem *problem)
{
    const Case *row = problem->row;
    Case other = *row;
    memcpy(other.dims, row->other, sizeof other.dims);
    Shape a = typed(case_shape(row), row, row->weight_first);
    Shape b = typed(case_shape(&other), row, row->weight_second);
    Shape y = {.rank = (int)larger(a.rank, b.rank)};
    for (int back = 0; back < y.rank; back++)
        y.dims[y.rank - 1 - back] = larger(dim_back(a, back), dim_back(b, back));
    problem->in[0] = operand_filled(problem, a);
    problem->in[1] = operand_plain(problem, b);
    pose_result(problem, y, 2);
}

static float broadcast_value(const Operand *x, Shape y, int64_t i)
{
    int64_t at = 0;
    int64_t stride = 1;
    for (int back = 0; back < y.rank; back++) {
        at += i % dim_back(y, back) % dim_back(x->shape, back) * stride;
        stride *= dim_back(x->shape, back);
        i /= dim_back(y, back);
    }
    return (float)x->values[at];
}

static void solve_broadcast(Problem *problem)
{
    Operand *y = &problem->out[0];
    for (int64_t i = 0; i < y->count; i++) {
        float a = broadcast_value(&problem->in[0], y->shape, i);
        float b = broadcast_value(&problem->in[1], y->shape, i);
        y->values[i] = problem->reference->kernel == KERNEL_MULTIPLY ? a * b : a + b;
        if (problem->row->residual)
            y->values[i] += problem->in[2].values[i];
    }
}

const Reference broadcast_add_family[] = {
    {KERNEL_BROADCAST_ADD, .pose = pose_broadcast, .solve = solve_broadcast,
     .aliasing = {0, 1 << 0 | 1 << 1}, .takes_bf16 = true},
    {0},
};

const Reference multiply_family[] = {
    {KERNEL_MULTIPLY, .pose = pose_broadcast, .solve = solve_broadcast,
     .aliasing = {0, 1 << 0 | 1 << 1 | 1 << 2}, .takes_bf16 = true},
    {0},
};

static void pose_sum_axis(Problem *problem)
{
    const Case *row = problem->row;
    const int64_t *dims = row->dims;
    SET_PARAMETERS(problem, SumAxisParameters, (int32_t)dims[0], (int32_t)dims[1],
                   (int32_t)dims[2]);
    problem->in[0] = operand_filled(problem, typed(case_shape(row), row, row->weight_first));
    if (row->scaled)
        problem->in[1] = operand_plain(problem, typed(case_shape(row), row, row->weight_second));
    pose_result(problem, SHAPE(TYPE_F32, dims[0], dims[2]), 2);
}

static void solve_sum_axis(Problem *problem)
{
    const int64_t rows = problem->row->dims[1], columns = problem->row->dims[2];
    const Operand *x = &problem->in[0], *factor = &problem->in[1];
    Operand *y = &problem->out[0];
    for (int64_t i = 0; i < x->count; i++) {
        double term = x->values[i] * (factor->values ? factor->values[i] : 1);
        int64_t at = i / columns / rows * columns + i % columns;
        y->values[at] += term;
        y->slack[at] += sum_slack(rows, fabs(term));
    }
}

const Reference sum_axis_family[] = {
    {KERNEL_SUM_AXIS, .pose = pose_sum_axis, .solve = solve_sum_axis, .takes_bf16 = true},
    {0},
};

static void pose_splice(Problem *problem)
{
    const Case *row = problem->row;
    SpliceParameters *splice = ARENA_NEW(problem->arena, SpliceParameters, 1);
    problem->parameters = splice;
    splice->columns = row->gap;
    for (int i = 0; i < SPLICE_PARTS && row->parts[i][0]; i++) {
        const int32_t *given = row->parts[i];
        splice->parts[splice->part_count++] =
            (SplicePart){given[0], given[1], splice->columns, given[2]};
        splice->columns += given[2] + row->gap;
        bool repeats = i == 0 && row->weight_first;
        Shape x = SHAPE(TYPE_F32, row->dims[0] / (repeats ? 2 : 1), given[0]);
        problem->in[i] =
            operand_filled(problem, typed(x, row, repeats || (i == 1 && row->weight_second)));
    }
    pose_result(problem, SHAPE(TYPE_F32, row->dims[0], splice->columns), SPLICE_ADDEND);
}

static void solve_splice(Problem *problem)
{
    const SpliceParameters *splice = problem->parameters;
    const Operand *addend = &problem->in[SPLICE_ADDEND];
    Operand *y = &problem->out[0];
    for (int i = 0; i < splice->part_count; i++) {
        const SplicePart *part = &splice->parts[i];
        const Operand *x = &problem->in[i];
        for (int64_t row = 0; row < y->shape.dims[0]; row++)
            memcpy(y->values + row * splice->columns + part->to,
                   x->values + row % x->shape.dims[0] * part->columns + part->from,
                   sizeof(double) * part->count);
    }
    for (int64_t i = 0; i < addend->count; i++)
        y->values[i] += addend->values[i];
}

const Reference splice_family[] = {
    {KERNEL_SPLICE, .pose = pose_splice, .solve = solve_splice, .aliasing = {0, 1 << SPLICE_ADDEND},
     .takes_bf16 = true},
    {0},
};
