/* BatchNorm: its moments, its fused forward pass and its gradient. */
#include "tests/kernels/references/references.h"

/* The forward kernel's inputs. The gradient's are dy, then these, then the choice. */
enum { X, MOMENTS, GAIN, BIAS, RESIDUAL, NORM_INPUTS };

static Operand moments_zeros(Problem *problem, const Operand *x)
{
    int64_t groups = problem->row->groups ? problem->row->groups : 1;
    return operand_zeros(problem, SHAPE(TYPE_F32, groups, 2, shape_columns(x->shape)));
}

/* How many values each mean is taken over. */
static int64_t group_size(const Operand *x, const Operand *moments)
{
    return x->count / (moments->count / 2);
}

/* Where the mean for x[i] lies in the moments. The variance is a row further on. */
static int64_t mean_index(const Operand *x, const Operand *moments, int64_t i)
{
    int64_t channels = moments->shape.dims[2];
    int64_t group = i / (x->count / moments->shape.dims[0]);
    return group * 2 * channels + i % channels;
}

static Operand moments_of(Problem *problem, const Operand *x)
{
    Operand moments = moments_zeros(problem, x);
    int64_t channels = shape_columns(x->shape), size = group_size(x, &moments);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &moments, i);
        moments.values[at] += x->values[i] / (double)size;
        /* A sum that is shifted by one of its values has larger terms than these. */
        moments.slack[at] += sum_slack(size, 2 * fabs(x->values[i]) / (double)size);
    }
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &moments, i);
        double deviation = x->values[i] - moments.values[at];
        moments.values[at + channels] += deviation * deviation / (double)size;
        /* A running mean is itself a float, which blurs each deviation. Summing raw squares
         * instead would err by an epsilon of the mean's square: 100 times this at OFFSET. */
        double blur = FLT_EPSILON * fabs(moments.values[at]);
        moments.slack[at + channels] +=
            (sum_slack(size, 4 * deviation * deviation) + blur * (2 * fabs(deviation) + blur)) /
            (double)size;
    }
    return moments;
}

static void pose_moments(Problem *problem)
{
    problem->in[0] = operand_filled(problem, case_shape(problem->row));
    problem->out[1] =
        operand_zeros(problem, SHAPE(TYPE_F32, 2, shape_columns(problem->in[0].shape)));
}

static void solve_moments(Problem *problem)
{
    Operand *moments = &problem->out[0], *statistics = &problem->out[1];
    *moments = moments_of(problem, &problem->in[0]);
    double size = (double)group_size(&problem->in[0], moments);
    for (int64_t i = 0; i < moments->count; i++) {
        int64_t at = i % statistics->count;
        double factor = at < statistics->count / 2 ? 1 : size / (size - 1);
        statistics->values[at] += factor * moments->values[i];
        statistics->slack[at] += factor * moments->slack[i] +
                                 sum_slack(moments->shape.dims[0], fabs(moments->values[i]));
    }
}

const Reference moments_family[] = {
    {KERNEL_MOMENTS, .pose = pose_moments, .solve = solve_moments},
    {0},
};

static Window pool_window(const BatchNormParameters *parameters)
{
    int32_t pool = parameters->pool;
    return (Window){.size = {pool, pool}, .stride = {pool, pool}};
}

static double inverse_deviation(const Problem *forward, int64_t i)
{
    const BatchNormParameters *parameters = forward->parameters;
    const Operand *moments = &forward->in[MOMENTS];
    int64_t at = mean_index(&forward->in[X], moments, i) + moments->shape.dims[2];
    return 1 / sqrt(moments->values[at] + parameters->epsilon);
}

static double standardized(const Problem *forward, int64_t i)
{
    const Operand *x = &forward->in[X], *moments = &forward->in[MOMENTS];
    double mean = moments->values[mean_index(x, moments, i)];
    return (x->values[i] - mean) * inverse_deviation(forward, i);
}

/* f(z), before any pooling. Where a ReLU gives 0 beyond doubt, the slack is 0. */
static Operand activated(Problem *forward)
{
    const Operand *in = forward->in;
    Operand y = operand_zeros(forward, in[X].shape);
    for (int64_t i = 0; i < y.count; i++) {
        int64_t c = i % in[GAIN].count;
        double scaled = standardized(forward, i) * in[GAIN].values[c];
        double residual = in[RESIDUAL].values ? in[RESIDUAL].values[i] : 0;
        double z = scaled + in[BIAS].values[c] + residual;
        double slack = rounding_slack(fabs(scaled) + fabs(in[BIAS].values[c]) + fabs(residual));
        y.values[i] = activate(forward->row->activation, z);
        y.slack[i] = activate(forward->row->activation, z + slack) == 0 ? 0 : slack;
    }
    return y;
}

static void pose_batch_norm(Problem *problem)
{
    const Case *row = problem->row;
    Shape shape = case_shape(row);
    SET_PARAMETERS(problem, BatchNormParameters, .epsilon = 1e-3F, .activation = row->activation,
                   .pool = row->pool ? row->pool : 1);
    problem->in[X] = operand_filled(problem, shape);
    Operand moments = moments_of(problem, &problem->in[X]);
    problem->in[MOMENTS] = operand_stored(problem, &moments);
    problem->in[GAIN] = operand_plain(problem, SHAPE(TYPE_F32, shape_columns(shape)));
    problem->in[BIAS] = operand_uniform(problem, problem->in[GAIN].shape, -0.5, 0.5);
    if (row->residual)
        problem->in[RESIDUAL] = operand_plain(problem, shape);
    if (row->pool > 1) {
        shape = window_output(shape, pool_window(problem->parameters), shape.dims[3]);
        problem->out[0] = operand_zeros(problem, shape);
        shape.type = TYPE_U8;
        problem->out[1] = operand_zeros(problem, shape);
    }
}

static void solve_batch_norm(Problem *problem)
{
    Operand y = activated(problem);
    if (problem->row->pool > 1)
        max_pool_reference(&problem->out[0], &problem->out[1], &y,
                           pool_window(problem->parameters));
    else
        problem->out[0] = y;
}

/* What the gradient is the derivative of. */
static void solve_with_own_moments(Problem *problem)
{
    problem->in[MOMENTS] = moments_of(problem, &problem->in[X]);
    solve_batch_norm(problem);
}

static void pose_batch_norm_gradient(Problem *problem)
{
    const Problem *forward = problem->forward;
    bool has_activation = problem->row->activation != ACTIVATION_NONE;
    const Operand *y = &forward->out[0];
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, y->shape);
    /* Within rounding of a ReLU's corner either slope is right, so nothing flows back there. */
    for (int64_t i = 0; has_activation && i < y->count; i++) {
        if (y->slack[i] > 0 && y->values[i] < 4 * y->slack[i])
            problem->in[0].values[i] = 0;
    }
    for (int i = X; i <= BIAS; i++)
        problem->in[1 + i] = forward->in[i];
    problem->in[1 + NORM_INPUTS] = forward->out[1];
    problem->out[0] = operand_zeros(problem, forward->in[X].shape);
    problem->out[1] = operand_zeros(problem, forward->in[GAIN].shape);
    problem->out[2] = operand_zeros(problem, forward->in[BIAS].shape);
    if (problem->row->residual && has_activation)
        problem->in[1 + RESIDUAL] = forward->in[RESIDUAL];
}

static Operand z_gradient(Problem *problem)
{
    const Operand *dy = &problem->in[0], *choice = &problem->in[1 + NORM_INPUTS];
    Operand y = activated(problem->forward);
    Operand dz = choice->values ? operand_zeros(problem, y.shape) : operand_stored(problem, dy);
    if (choice->values)
        max_pool_gradient_reference(&dz, dy, choice, pool_window(problem->parameters));
    for (int64_t i = 0; i < dz.count; i++)
        dz.values[i] *= slope(problem->row->activation, y.values[i]);
    return dz;
}

static void add_term(Operand *sums, int64_t at, int64_t terms, double term)
{
    sums->values[at] += term;
    sums->slack[at] += sum_slack(terms, fabs(term));
}

/* With u the standardized x, and means taken over a group's channel:
 * dx = gain / deviation * (dz - mean(dz) - u * mean(dz * u)). */
static void solve_batch_norm_gradient(Problem *problem)
{
    Problem *forward = problem->forward;
    const Operand *x = &forward->in[X], *gain = &forward->in[GAIN];
    Operand *dx = &problem->out[0], *dgain = &problem->out[1], *dbias = &problem->out[2];
    Operand dz = z_gradient(problem);
    Operand means = moments_zeros(problem, x);
    int64_t channels = gain->count, rows = x->count / channels, size = group_size(x, &means);

    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &means, i);
        double product = dz.values[i] * standardized(forward, i);
        add_term(dbias, i % channels, rows, dz.values[i]);
        add_term(dgain, i % channels, rows, product);
        add_term(&means, at, size, dz.values[i] / (double)size);
        add_term(&means, at + channels, size, product / (double)size);
    }
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &means, i);
        double u = standardized(forward, i);
        double factor = gain->values[i % channels] * inverse_deviation(forward, i);
        dx->values[i] =
            factor * (dz.values[i] - means.values[at] - u * means.values[at + channels]);
        /* The means' slack counts twice: for their sums, and for the arithmetic here. */
        double inherited = means.slack[at] + fabs(u) * means.slack[at + channels];
        dx->slack[i] = fabs(factor) * (rounding_slack(fabs(dz.values[i])) + 2 * inherited);
    }

    const Operand *dy = &problem->in[0];
    problem_check_gradient(dx, forward, solve_with_own_moments, X, dy);
    problem_check_gradient(dgain, forward, solve_with_own_moments, GAIN, dy);
    problem_check_gradient(dbias, forward, solve_with_own_moments, BIAS, dy);
    if (problem->in[1 + RESIDUAL].values) {
        problem->out[3] = dz;
        problem_check_gradient(&dz, forward, solve_with_own_moments, RESIDUAL, dy);
    }
}

const Reference batch_norm_family[] = {
    {KERNEL_BATCH_NORM, .pose = pose_batch_norm, .solve = solve_batch_norm,
     .aliasing = {0, 1 << X | 1 << RESIDUAL}, .optional_output = 1},
    {KERNEL_BATCH_NORM_GRADIENT, .pose = pose_batch_norm_gradient,
     .solve = solve_batch_norm_gradient, .aliasing = {0, 1 << (1 + X)}},
    {0},
};
