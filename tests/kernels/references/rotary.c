/* Each pair is a complex number, which its position turns. The gradient is the same kernel. */
#include "tests/kernels/references/references.h"

enum { Q, K };

/* Each sequence counts its positions down, so that they differ from the rows. */
static void pose(Problem *problem)
{
    const Case *row = problem->row;
    int64_t longest = row->dims[1], tokens = row->dims[0] * longest, size = row->dims[3];
    SET_PARAMETERS(problem, RotaryParameters, .inverse = false);
    problem->in[Q] = operand_filled(problem, SHAPE(case_type(row), tokens, row->dims[2] * size));
    problem->in[K] =
        operand_plain(problem, SHAPE(case_type(row), tokens, case_key_heads(row) * size));
    Operand *positions = &problem->in[ROTARY_POSITIONS];
    *positions = operand_zeros(problem, SHAPE(TYPE_I32, tokens));
    for (int64_t t = 0; t < tokens; t++) {
        bool is_padding = row->ignore_every && t % row->ignore_every == 0;
        positions->values[t] = is_padding ? NO_TOKEN : (double)(longest - 1 - t % longest);
    }
    problem->in[ROTARY_TABLE] = operand_uniform(problem, SHAPE(TYPE_F32, longest, size), -1, 1);
    for (int part = Q; part <= K; part++)
        problem->out[part] = operand_zeros(problem, problem->in[part].shape);
}

static void solve(Problem *problem)
{
    int64_t size = problem->row->dims[3], pairs = size / 2;
    double sign = ((const RotaryParameters *)problem->parameters)->inverse ? -1 : 1;
    for (int part = Q; part <= K; part++) {
        const Operand *x = &problem->in[part];
        for (int64_t i = 0; i < x->count; i++) {
            double position = problem->in[ROTARY_POSITIONS].values[i / shape_columns(x->shape)];
            const double *angle =
                problem->in[ROTARY_TABLE].values + (int64_t)fmax(position, 0) * size + i % pairs;
            double partner = i % size < pairs ? -x->values[i + pairs] : x->values[i - pairs];
            double straight = x->values[i] * angle[0], across = partner * angle[pairs] * sign;
            operand_set(
                &problem->out[part], i,
                (Estimate){straight + across, rounding_slack(fabs(straight) + fabs(across))});
        }
    }
}

static void pose_inverse(Problem *problem)
{
    pose(problem);
    SET_PARAMETERS(problem, RotaryParameters, .inverse = true);
    problem->in[ROTARY_TABLE] = problem->forward->in[ROTARY_TABLE];
}

static void solve_inverse(Problem *problem)
{
    solve(problem);
    problem_check_gradient(&problem->out[Q], problem->forward, solve, Q, &problem->in[Q]);
}

#define IN_PLACE .aliasing = {Q, 1 << Q}, .second_aliasing = {K, 1 << K}

const Reference rotary_family[] = {
    {KERNEL_ROTARY, .pose = pose, .solve = solve, IN_PLACE, .takes_bf16 = true},
    {KERNEL_ROTARY, .pose = pose_inverse, .solve = solve_inverse, IN_PLACE},
    {0},
};
