/* The scale is the size of the row's window. Each pixel of x is then under one window of y. */
#include "tests/kernels/references/references.h"

static int64_t cells(const Problem *problem)
{
    return (int64_t)problem->row->window.size[0] * problem->row->window.size[1];
}

static int64_t copy_of(const Problem *problem, Shape y, int64_t element, int cell)
{
    const int32_t *scale = problem->row->window.size;
    Window block = {{scale[0], scale[1]}, {scale[0], scale[1]}, {0, 0}};
    return window_source(y, block, element / y.dims[3], cell) * y.dims[3] + element % y.dims[3];
}

static void pose(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    problem->in[0] = operand_filled(problem, shape);
    for (int axis = 0; axis < 2; axis++)
        shape.dims[1 + axis] *= problem->row->window.size[axis];
    problem->out[0] = operand_zeros(problem, shape);
}

static void solve(Problem *problem)
{
    Operand *y = &problem->out[0];
    for (int64_t i = 0; i < problem->in[0].count; i++)
        for (int cell = 0; cell < cells(problem); cell++)
            y->values[copy_of(problem, y->shape, i, cell)] = problem->in[0].values[i];
}

static void pose_gradient(Problem *problem)
{
    problem->in[0] = operand_plain(problem, problem->forward->out[0].shape);
    problem->out[0] = operand_zeros(problem, problem->forward->in[0].shape);
}

static void solve_gradient(Problem *problem)
{
    Operand *dx = &problem->out[0];
    const Operand *dy = &problem->in[0];
    for (int64_t i = 0; i < dx->count; i++) {
        for (int cell = 0; cell < cells(problem); cell++) {
            double term = dy->values[copy_of(problem, dy->shape, i, cell)];
            dx->values[i] += term;
            dx->slack[i] += sum_slack(cells(problem), fabs(term));
        }
    }
    problem_check_gradient(dx, problem->forward, solve, 0, dy);
}

const Reference upsample_family[] = {
    {KERNEL_UPSAMPLE, .pose = pose, .solve = solve, .takes_bf16 = true},
    {KERNEL_UPSAMPLE_GRADIENT, .pose = pose_gradient, .solve = solve_gradient},
    {0},
};
