/* silu(gate) * up. */
#include "tests/kernels/references/references.h"

enum { GATE, UP };

static void pose_swiglu(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    problem->in[GATE] = operand_filled(problem, shape);
    problem->in[UP] = operand_plain(problem, shape);
    problem->out[0] = operand_zeros(problem, shape);
}

static Estimate silu_times(double gate, double factor)
{
    Estimate silu = activate(ACTIVATION_SILU, (Estimate){gate, 0});
    return (Estimate){silu.value * factor, silu.slack * fabs(factor)};
}

static void solve_swiglu(Problem *problem)
{
    const Operand *in = problem->in;
    for (int64_t i = 0; i < in->count; i++)
        operand_set(&problem->out[0], i, silu_times(in[GATE].values[i], in[UP].values[i]));
}

static void pose_swiglu_gradient(Problem *problem)
{
    Shape shape = case_shape(problem->row);
    problem->in[0] = operand_plain(problem, shape);
    for (int i = GATE; i <= UP; i++) {
        problem->in[1 + i] = problem->forward->in[i];
        problem->out[i] = operand_zeros(problem, shape);
    }
}

static void solve_swiglu_gradient(Problem *problem)
{
    const Operand *dy = &problem->in[0];
    for (int64_t i = 0; i < dy->count; i++) {
        double gate = problem->in[1 + GATE].values[i], up = problem->in[1 + UP].values[i];
        operand_set(&problem->out[GATE], i,
                    chain_derivative(ACTIVATION_SILU, dy->values[i] * up, (Estimate){gate, 0}));
        operand_set(&problem->out[UP], i, silu_times(gate, dy->values[i]));
    }
    for (int i = GATE; i <= UP; i++)
        problem_check_gradient(&problem->out[i], problem->forward, solve_swiglu, i, dy);
}

const Reference swiglu_family[] = {
    {KERNEL_SWIGLU, .pose = pose_swiglu, .solve = solve_swiglu,
     .aliasing = {0, 1 << GATE | 1 << UP}, .takes_bf16 = true},
    {KERNEL_SWIGLU_GRADIENT, .pose = pose_swiglu_gradient, .solve = solve_swiglu_gradient,
     .aliasing = {GATE, 1 << (1 + GATE)}, .second_aliasing = {UP, 1 << (1 + UP)}},
    {0},
};
