/* BatchNorm: its moments, its fused forward pass and its gradient. */
#include "tests/kernels/references/norms.h"

/* The forward kernel's inputs. The gradient's are dy, then these, then the argmax and the mask. */
enum { X, MOMENTS, WEIGHT, BIAS, RESIDUAL, NORM_INPUTS };

static Shape moments_shape(const Case *row)
{
    return SHAPE(TYPE_F32, case_groups(row), 2, shape_columns(case_shape(row)));
}

static void pose_moments(Problem *problem)
{
    problem->in[0] = operand_filled(problem, case_shape(problem->row));
}

void moments_solve(Operand out[2], Problem *problem, const Operand *x)
{
    int64_t channels = shape_columns(x->shape);
    Operand *moments = &out[0], *statistics = &out[1];
    *moments = moments_of(problem, x, SHAPE(TYPE_F32, case_groups(problem->row), 2, channels));
    *statistics = operand_zeros(problem, SHAPE(TYPE_F32, 2, channels));
    double size = (double)moments_size(x, moments);
    for (int64_t i = 0; i < moments->count; i++) {
        int64_t at = i % statistics->count;
        double factor = at < statistics->count / 2 ? 1 : size / (size - 1);
        statistics->values[at] += factor * moments->values[i];
        statistics->slack[at] += factor * moments->slack[i] +
                                 sum_slack(moments->shape.dims[0], fabs(moments->values[i]));
    }
}

static void solve_moments(Problem *problem)
{
    moments_solve(problem->out, problem, &problem->in[0]);
}

const Reference moments_family[] = {
    {KERNEL_MOMENTS, .pose = pose_moments, .solve = solve_moments, .takes_bf16 = true},
    {0},
};

/* Zeroed without a pool. */
static Window pool_window(const Case *row)
{
    int32_t side = row->pool;
    return side ? (Window){.size = {side, side}, .stride = {side, side}} : row->window;
}

static Norm norm_of(const Problem *forward)
{
    const Operand *in = forward->in;
    return (Norm){&in[X], &in[MOMENTS], &in[WEIGHT], &in[BIAS],
                  forward->row->residual ? &in[RESIDUAL] : NULL};
}

static void pose_batch_norm(Problem *problem)
{
    const Case *row = problem->row;
    Shape shape = case_shape(row);
    SET_PARAMETERS(problem, BatchNormParameters, .epsilon = NORM_EPSILON,
                   .activation = row->activation, .pool = pool_window(row), .fixed = row->fixed);
    problem->in[X] = operand_filled(problem, shape);
    Operand moments = row->fixed ? operand_uniform(problem, moments_shape(row), 0.1, 1)
                                 : moments_of(problem, &problem->in[X], moments_shape(row));
    problem->in[MOMENTS] = operand_stored(problem, &moments);
    norm_pose_weights(&problem->in[WEIGHT], problem);
    if (row->residual)
        problem->in[RESIDUAL] = operand_plain(problem, shape);
    if (row->masked)
        problem->out[2] = operand_zeros(
            problem, SHAPE(TYPE_U8, shape_rows(shape),
                           shape_columns(shape) * type_bytes(shape.type) / MASK_SPAN_BYTES));
    if (pool_window(row).size[0]) {
        shape = window_output(shape, pool_window(row), shape.dims[3]);
        problem->out[0] = operand_zeros(problem, shape);
        shape.type = TYPE_U8;
        problem->out[1] = operand_zeros(problem, shape);
    }
}

static void solve_mask(Problem *problem)
{
    Operand derivative = norm_derivative(problem, norm_of(problem));
    Operand *mask = &problem->out[2];
    *mask = operand_zeros(problem, mask->shape);
    int64_t bits = derivative.count / mask->count;
    for (int64_t i = 0; i < derivative.count; i++) {
        mask->values[i / bits] += ldexp(derivative.values[i], (int)(i % bits));
        mask->slack[i / bits] += ldexp(derivative.slack[i], (int)(i % bits));
    }
}

static void solve_batch_norm(Problem *problem)
{
    if (problem->row->masked)
        solve_mask(problem);
    Operand y = norm_activated(problem, norm_of(problem));
    if (pool_window(problem->row).size[0])
        max_pool_reference(&problem->out[0], &problem->out[1], &y, pool_window(problem->row));
    else
        problem->out[0] = y;
}

/* What the gradient is the derivative of. */
static void solve_with_moments(Problem *problem)
{
    if (!problem->row->fixed)
        problem->in[MOMENTS] = moments_of(problem, &problem->in[X], moments_shape(problem->row));
    solve_batch_norm(problem);
}

static void pose_batch_norm_gradient(Problem *problem)
{
    const Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, forward->out[0].shape);
    for (int i = X; i <= BIAS; i++)
        problem->in[1 + i] = forward->in[i];
    problem->in[1 + NORM_INPUTS] = forward->out[1];
    problem->out[0] = operand_zeros(problem, forward->in[X].shape);
    problem->out[1] = operand_zeros(problem, forward->in[WEIGHT].shape);
    problem->out[2] = operand_zeros(problem, forward->in[BIAS].shape);
    problem->in[2 + NORM_INPUTS] = forward->out[2];
    if (problem->row->residual && problem->row->activation != ACTIVATION_NONE &&
        !problem->row->masked)
        problem->in[1 + RESIDUAL] = forward->in[RESIDUAL];
}

static void solve_batch_norm_gradient(Problem *problem)
{
    Problem *forward = problem->forward;
    const Operand *dy = &problem->in[0], *argmax = &problem->in[1 + NORM_INPUTS];
    Operand unpooled = argmax->values ? operand_zeros(problem, forward->in[X].shape) : *dy;
    if (argmax->values)
        max_pool_gradient_reference(&unpooled, dy, argmax, pool_window(problem->row));
    Operand dz = norm_solve_gradient(problem, norm_of(forward), &unpooled);

    problem_check_gradient(&problem->out[0], forward, solve_with_moments, X, dy);
    problem_check_gradient(&problem->out[1], forward, solve_with_moments, WEIGHT, dy);
    problem_check_gradient(&problem->out[2], forward, solve_with_moments, BIAS, dy);
    if (problem->in[1 + RESIDUAL].values || problem->row->masked) {
        problem->out[3] = dz;
        problem_check_gradient(&dz, forward, solve_with_moments, RESIDUAL, dy);
    }
}

const Reference batch_norm_family[] = {
    {KERNEL_BATCH_NORM, .pose = pose_batch_norm, .solve = solve_batch_norm,
     .aliasing = {0, 1 << X | 1 << RESIDUAL}, .optional_outputs = 1 << 1 | 1 << 2,
     .takes_bf16 = true},
    {KERNEL_BATCH_NORM_GRADIENT, .pose = pose_batch_norm_gradient,
     .solve = solve_batch_norm_gradient, .aliasing = {0, 1 << (1 + X)}},
    {0},
};
