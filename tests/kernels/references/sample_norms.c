/* GroupNorm and LayerNorm, which take their moments within each sample. */
#include "tests/kernels/references/norms.h"

/* The forward kernels' inputs. */
enum { X, WEIGHT, BIAS };

static void pose_norm(Problem *problem, Shape moments)
{
    problem->in[X] = operand_filled(problem, case_shape(problem->row));
    norm_pose_weights(&problem->in[WEIGHT], problem);
    problem->out[1] = operand_zeros(problem, moments);
}

static Norm norm_of(const Problem *forward, const Operand *moments)
{
    return (Norm){&forward->in[X], moments, &forward->in[WEIGHT], &forward->in[BIAS], NULL};
}

static void solve_norm(Problem *problem)
{
    problem->out[1] = moments_of(problem, &problem->in[X], problem->out[1].shape);
    problem->out[0] = norm_activated(problem, norm_of(problem, &problem->out[1]));
}

static void pose_layer_norm_gradient(Problem *problem)
{
    const Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, forward->out[0].shape);
    problem->in[1] = forward->in[X];
    problem->in[2] = operand_stored(problem, &forward->out[1]);
    problem->in[3] = forward->in[WEIGHT];
    for (int i = X; i <= BIAS; i++)
        problem->out[i] = operand_zeros(problem, forward->in[i == X ? X : WEIGHT].shape);
}

static void solve_norm_gradient(Problem *problem)
{
    const Operand *dy = &problem->in[0];
    norm_solve_gradient(problem, norm_of(problem->forward, &problem->in[2]), dy);
    for (int i = X; i <= BIAS && operand_is_present(&problem->forward->in[i]); i++)
        problem_check_gradient(&problem->out[i], problem->forward, solve_norm, i, dy);
}

static void pose_layer_norm(Problem *problem)
{
    SET_PARAMETERS(problem, LayerNormParameters, NORM_EPSILON, problem->row->rms);
    pose_norm(problem, SHAPE(TYPE_F32, shape_rows(case_shape(problem->row)), 2));
    if (problem->row->rms)
        problem->in[BIAS] = (Operand){0};
}

const Reference layer_norm_family[] = {
    {KERNEL_LAYER_NORM, .pose = pose_layer_norm, .solve = solve_norm, .takes_bf16 = true},
    {KERNEL_LAYER_NORM_GRADIENT, .pose = pose_layer_norm_gradient, .solve = solve_norm_gradient,
     .optional_outputs = 1 << WEIGHT | 1 << BIAS},
    {0},
};

static void pose_group_norm(Problem *problem)
{
    const Case *row = problem->row;
    SET_PARAMETERS(problem, GroupNormParameters, NORM_EPSILON, row->activation, case_groups(row));
    pose_norm(problem, SHAPE(TYPE_F32, row->dims[0], 2, case_groups(row)));
}

static void pose_group_norm_gradient(Problem *problem)
{
    pose_layer_norm_gradient(problem);
    problem->in[4] = problem->forward->in[BIAS];
}

const Reference group_norm_family[] = {
    {KERNEL_GROUP_NORM, .pose = pose_group_norm, .solve = solve_norm, .takes_bf16 = true},
    {KERNEL_GROUP_NORM_GRADIENT, .pose = pose_group_norm_gradient, .solve = solve_norm_gradient,
     .aliasing = {0, 1 << 1}},
    {0},
};
