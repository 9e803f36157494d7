/* A bias, dropout and a residual, and the LayerNorm of their result. */
#include "tests/kernels/references/norms.h"

/* The forward kernel's inputs, which are also the gradient's outputs, and its own outputs. */
enum { X, BIAS, RESIDUAL, WEIGHT, SHIFT, PLACE, TOKEN_INDICES };
enum { Y, Z, MOMENTS };
/* The gradient's inputs. Its place and token_indices lie where the forward kernel's do. */
enum { DY, GIVEN_Z, GIVEN_MOMENTS, GIVEN_WEIGHT, DZ };

static void pose_residual_norm(Problem *problem)
{
    const Case *row = problem->row;
    Shape shape = case_shape(row), stream = shape;
    stream.type = row->widened ? TYPE_F32 : shape.type;
    SET_PARAMETERS(problem, ResidualNormParameters, dropout_for(row), NORM_EPSILON, row->rms);
    problem->in[X] = operand_plain(problem, shape);
    problem->in[BIAS] = operand_plain(problem, SHAPE(TYPE_F32, shape_columns(shape)));
    problem->in[RESIDUAL] = operand_filled(problem, stream);
    norm_pose_weights(&problem->in[WEIGHT], problem);
    if (row->rms)
        problem->in[BIAS] = problem->in[SHIFT] = (Operand){0};
    problem->in[PLACE] = place_operand(problem);
    problem->in[TOKEN_INDICES] = seats_operand(problem, shape_rows(shape));
    problem->out[Z] = operand_zeros(problem, stream);
    problem->out[MOMENTS] = operand_zeros(problem, SHAPE(TYPE_F32, shape_rows(shape), 2));
}

static double factor_at(const Problem *problem, int64_t i)
{
    const ResidualNormParameters *parameters = problem->parameters;
    int64_t columns = problem->row->dims[1];
    return dropout_factor(&parameters->dropout, &problem->in[PLACE], &problem->in[TOKEN_INDICES],
                          i / columns, i % columns);
}

static void solve_norm_of(Problem *problem, const Operand *z)
{
    Operand *moments = &problem->out[MOMENTS];
    *moments = moments_of(problem, z, moments->shape);
    problem->out[Y] = norm_activated(
        problem, (Norm){z, moments, &problem->in[WEIGHT], &problem->in[SHIFT], NULL});
    problem->out[Y].shape = problem->in[X].shape;
}

static void solve_residual_norm(Problem *problem)
{
    const Operand *bias = &problem->in[BIAS];
    Operand *z = &problem->out[Z];
    for (int64_t i = 0; i < z->count; i++) {
        double x = problem->in[X].values[i], residual = problem->in[RESIDUAL].values[i];
        double branch =
            (x + (bias->values ? bias->values[i % bias->count] : 0)) * factor_at(problem, i);
        double slack = branch == 0 ? 0 : rounding_slack(fabs(residual) + fabs(branch));
        operand_set(z, i, (Estimate){residual + branch, slack});
    }
    solve_norm_of(problem, z);
}

static void revise_residual_norm(Problem *problem, const uint8_t *const results[MAX_OUTPUTS])
{
    Operand z = operand_zeros(problem, problem->out[Z].shape);
    for (int64_t i = 0; i < z.count; i++)
        z.values[i] = element_decode(results[Z], z.shape.type, i);
    solve_norm_of(problem, &z);
}

static void pose_residual_norm_gradient(Problem *problem)
{
    Problem *forward = problem->forward;
    problem->parameters = forward->parameters;
    problem->in[DY] = operand_plain(problem, forward->out[Y].shape);
    problem->in[GIVEN_Z] = operand_stored(problem, &forward->out[Z]);
    Operand moments = moments_of(problem, &problem->in[GIVEN_Z], forward->out[MOMENTS].shape);
    problem->in[GIVEN_MOMENTS] = operand_stored(problem, &moments);
    problem->in[GIVEN_WEIGHT] = forward->in[WEIGHT];
    if (problem->row->residual)
        problem->in[DZ] = operand_plain(problem, forward->out[Z].shape);
    problem->in[PLACE] = forward->in[PLACE];
    problem->in[TOKEN_INDICES] = forward->in[TOKEN_INDICES];
    for (int i = X; i <= SHIFT; i++)
        problem->out[i] =
            operand_zeros(problem, forward->in[i == X || i == RESIDUAL ? i : WEIGHT].shape);
}

static void solve_residual_norm_gradient(Problem *problem)
{
    const Operand *in = problem->in;
    Operand *dbias = &problem->out[BIAS], *dresidual = &problem->out[RESIDUAL];
    Problem of_norm = *problem;
    memcpy(of_norm.out, dresidual, 3 * sizeof *dresidual);
    Norm norm = {&in[GIVEN_Z], &in[GIVEN_MOMENTS], &in[GIVEN_WEIGHT], &problem->forward->in[SHIFT],
                 NULL};
    norm_solve_gradient(&of_norm, norm, &in[DY]);
    for (int64_t i = 0; i < dresidual->count; i++) {
        dresidual->values[i] += in[DZ].values ? in[DZ].values[i] : 0;
        dresidual->slack[i] += rounding_slack(fabs(dresidual->values[i]));
        double factor = factor_at(problem, i);
        Estimate dx = {dresidual->values[i] * factor, dresidual->slack[i] * factor};
        operand_set(&problem->out[X], i, dx);
        dbias->values[i % dbias->count] += dx.value;
        dbias->slack[i % dbias->count] +=
            sum_slack(in[TOKEN_INDICES].count, fabs(dx.value)) + dx.slack;
    }
    /* Finite differences see only y. */
    for (int i = in[DZ].values ? WEIGHT : X; i <= SHIFT; i++)
        if (operand_is_present(&problem->forward->in[i]))
            problem_check_gradient(&problem->out[i], problem->forward, solve_residual_norm, i,
                                   &in[DY]);
}

const Reference residual_norm_family[] = {
    {KERNEL_RESIDUAL_NORM, .pose = pose_residual_norm, .solve = solve_residual_norm,
     .revise = revise_residual_norm, .aliasing = {Z, 1 << X | 1 << RESIDUAL}, .takes_bf16 = true},
    {KERNEL_RESIDUAL_NORM_GRADIENT, .pose = pose_residual_norm_gradient,
     .solve = solve_residual_norm_gradient, .aliasing = {RESIDUAL, 1 << DZ},
     .second_aliasing = {X, 1 << DY},
     .optional_outputs = 1 << X | 1 << BIAS | 1 << WEIGHT | 1 << SHIFT},
    {0},
};
