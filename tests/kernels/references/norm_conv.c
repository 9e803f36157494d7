/* A convolution with the BatchNorms around it. A row without filters is depthwise. */
#include "kernels/norm_conv.h"

#include "tests/kernels/references/norms.h"

enum { X, W, X_MOMENTS, WEIGHT, BIAS, Y, MOMENTS, DMOMENTS, ADDEND, EXPANSION };

typedef enum Role { IMAGE, FILTER, RESULT, ROLES } Role;

/* Each term ties one element each of a, w and y. Adds the products of two of them to the third. */
static void convolve(const Case *row, Operand *const parts[ROLES], Role out)
{
    Role first = out == IMAGE ? RESULT : IMAGE, second = out == FILTER ? RESULT : FILTER;
    const Operand *a = parts[first], *b = parts[second], *sums = parts[out];
    Shape image = parts[IMAGE]->shape;
    int64_t filters = parts[FILTER]->shape.dims[0], depth = parts[FILTER]->shape.dims[3];
    int64_t pixels = shape_rows(parts[RESULT]->shape);
    int cells = row->window.size[0] * row->window.size[1];
    int64_t terms = out == FILTER ? pixels : cells * larger(depth, row->filters);
    double rounding = sum_slack(terms, 1);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        for (int cell = 0; cell < cells; cell++) {
            int64_t source = window_source(image, row->window, pixel, cell);
            for (int64_t k = 0; source >= 0 && k < filters; k++) {
                for (int64_t c = 0; c < depth; c++) {
                    const int64_t at[] = {[IMAGE] = source * image.dims[3] + (row->filters ? c : k),
                                          [FILTER] = (k * cells + cell) * depth + c,
                                          [RESULT] = pixel * filters + k};
                    double u = a->values[at[first]], v = b->values[at[second]];
                    double du = a->slack[at[first]], dv = b->slack[at[second]];
                    sums->values[at[out]] += u * v;
                    sums->slack[at[out]] +=
                        rounding * fabs(u * v) + du * fabs(v) + dv * fabs(u) + du * dv;
                }
            }
        }
    }
}

static Shape moments_shape(int64_t groups, Shape of)
{
    return SHAPE(TYPE_F32, groups, 2, shape_columns(of));
}

/* Where the mean for element i of x lies in its moments. */
static int64_t mean_of(const Operand *x, const Operand *moments, int64_t i)
{
    int64_t channels = shape_columns(x->shape);
    return i / (x->count / moments->shape.dims[0]) * 2 * channels + i % channels;
}

static void allow_rounding(const Case *row, Operand *operand)
{
    for (int64_t i = 0; i < operand->count; i++)
        operand->slack[i] += low_precision_slack(row, fabs(operand->values[i]) + operand->slack[i]);
}

/* One of the three products of the row's expansion. */
static void convolve_expansion(const Case *row, Operand *const parts[ROLES], Role out)
{
    convolve(&(Case){SQUARE(1, 1, 0), .filters = row->expanded}, parts, out);
}

/* The forward problem as it would be if e were stored. The kernel centres x, so what it errs by in
 * e passes as an uncertain mean, and as an uncertain variance. */
static Problem with_stored_expansion(const Problem *forward)
{
    Problem plain = *forward;
    Operand *in = plain.in;
    if (!forward->row->expanded)
        return plain;
    Shape shape = in[X].shape;
    shape.dims[3] = forward->row->expanded;
    Operand e = operand_zeros(&plain, shape);
    convolve_expansion(forward->row, (Operand *[]){&in[X], &in[EXPANSION], &e}, RESULT);
    in[X] = e;
    Operand *moments = &in[X_MOMENTS];
    *moments = moments_of(&plain, &e, moments_shape(case_groups(forward->row), shape));
    int64_t channels = shape_columns(shape);
    for (int64_t i = 0; i < moments->count; i++)
        if (i / channels % 2 == 0)
            moments->slack[i] = 0;
    for (int64_t i = 0; i < e.count; i++) {
        int64_t mean = mean_of(&e, moments, i);
        moments->slack[mean] = fmax(moments->slack[mean], e.slack[i]);
        moments->slack[mean + channels] += 2 * fabs(e.values[i] - moments->values[mean]) *
                                           e.slack[i] / (double)moments_size(&e, moments);
    }
    return plain;
}

/* Of the forward problem, with this activation in place of the row's. */
static Operand normalized(const Problem *forward, Activation activation)
{
    Case row = *forward->row;
    Problem other = *forward;
    row.activation = activation;
    other.row = &row;
    const Operand *in = forward->in;
    return norm_activated(&other, (Norm){&in[X], &in[X_MOMENTS], &in[WEIGHT], &in[BIAS], NULL});
}

static Operand convolved_input(const Problem *forward)
{
    if (!forward->row->normed)
        return forward->in[X];
    Operand a = normalized(forward, forward->row->activation);
    allow_rounding(forward->row, &a);
    return a;
}

static void pose_forward(Problem *problem)
{
    const Case *row = problem->row;
    Shape x = case_shape(row);
    int32_t channels = row->expanded ? row->expanded : (int32_t)x.dims[3];
    Shape y = window_output(x, row->window, row->filters ? row->filters : channels);
    SET_PARAMETERS(problem, NormConvParameters,
                   {row->window, .groups = row->filters ? 1 : channels},
                   .norm = {NORM_EPSILON, row->activation, .fixed = row->fixed});
    problem->in[X] = operand_filled(problem, x);
    problem->in[W] =
        operand_plain(problem, SHAPE(x.type, y.dims[3], row->window.size[0], row->window.size[1],
                                     row->filters ? channels : 1));
    if (row->expanded) {
        Case wide = *row;
        wide.dims[3] = channels;
        problem->in[EXPANSION] = operand_plain(problem, SHAPE(x.type, channels, 1, 1, x.dims[3]));
        problem->row = &wide;
        norm_pose_weights(&problem->in[WEIGHT], problem);
        problem->row = row;
    } else if (row->normed) {
        Operand moments =
            row->fixed ? operand_uniform(problem, moments_shape(1, x), 0.1, 1)
                       : moments_of(problem, &problem->in[X], moments_shape(case_groups(row), x));
        problem->in[X_MOMENTS] = operand_stored(problem, &moments);
        norm_pose_weights(&problem->in[WEIGHT], problem);
    }
    problem->out[0] = operand_zeros(problem, y);
    if (row->measured)
        problem->out[1] = operand_zeros(problem, moments_shape(case_groups(row), y));
    problem->nan_spreads = true;
}

static void solve_forward(Problem *problem)
{
    Problem plain = with_stored_expansion(problem);
    if (problem->row->expanded) {
        Operand of_e[2];
        moments_solve(of_e, problem, &plain.in[X]);
        Operand *statistics = &problem->out[NORM_CONV_EXPANDED_STATISTICS];
        *statistics = of_e[1];
        for (int64_t i = 0; i < of_e[0].count; i++)
            statistics->slack[i % statistics->count] += 2 * plain.in[X_MOMENTS].slack[i];
    }
    Operand a = convolved_input(&plain);
    convolve(problem->row, (Operand *[]){&a, &problem->in[W], &problem->out[0]}, RESULT);
    if (problem->row->measured)
        moments_solve(&problem->out[1], problem, &problem->out[0]);
}

static void revise_forward(Problem *problem, const uint8_t *const results[MAX_OUTPUTS])
{
    Operand y = operand_zeros(problem, problem->out[0].shape);
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = element_decode(results[0], y.shape.type, i);
    if (problem->row->measured)
        moments_solve(&problem->out[1], problem, &y);
}

/* With y's own norm, which takes the row's activation and residual. */
static void pose_with_y_norm(Problem *problem)
{
    const Case *row = problem->row;
    pose_forward(problem);
    NormConvParameters parameters = *(const NormConvParameters *)problem->parameters;
    SET_PARAMETERS(problem, NormConvParameters, parameters.conv,
                   {NORM_EPSILON, .activation = ACTIVATION_RELU},
                   {NORM_EPSILON, .activation = row->activation});
    Shape y = problem->out[0].shape, channels = SHAPE(TYPE_F32, shape_columns(y));
    problem->in[NORM_CONV_Y_MOMENTS] = operand_uniform(problem, moments_shape(1, y), 0.1, 1);
    problem->in[NORM_CONV_Y_WEIGHT] = operand_plain(problem, channels);
    problem->in[NORM_CONV_Y_BIAS] = operand_plain(problem, channels);
    if (row->residual)
        problem->in[ADDEND] = operand_plain(problem, y);
}

static void solve_with_y_norm(Problem *problem)
{
    const Case *row = problem->row;
    Operand *in = problem->in, *y = &problem->out[0];
    Operand a = row->normed ? normalized(problem, ACTIVATION_RELU) : in[X];
    if (row->normed)
        allow_rounding(row, &a);
    convolve(row, (Operand *[]){&a, &in[W], y}, RESULT);
    allow_rounding(row, y);
    const int64_t channels = shape_columns(y->shape);
    for (int64_t i = 0; i < y->count; i++) {
        const double *mean = in[NORM_CONV_Y_MOMENTS].values + i % channels;
        double scale =
            in[NORM_CONV_Y_WEIGHT].values[i % channels] / sqrt(mean[channels] + NORM_EPSILON);
        double scaled = (y->values[i] - *mean) * scale;
        double bias = in[NORM_CONV_Y_BIAS].values[i % channels];
        double residual = row->residual ? in[ADDEND].values[i] : 0;
        double slack =
            y->slack[i] * fabs(scale) + rounding_slack(fabs(scaled) + fabs(bias) + fabs(residual));
        operand_set(y, i, activate(row->activation, (Estimate){scaled + bias + residual, slack}));
    }
}

static void pose_gradient(Problem *problem)
{
    Problem *forward = problem->forward;
    const Case *row = problem->row;
    Operand *in = problem->in + 1;
    problem->parameters = forward->parameters;
    problem->in[0] = operand_plain(problem, forward->out[0].shape);
    for (int i = X; i <= BIAS; i++)
        in[i] = forward->in[i];
    in[EXPANSION] = forward->in[EXPANSION];
    if (row->measured) {
        double count = (double)moments_size(&forward->out[0], &forward->out[1]);
        in[Y] = operand_stored(problem, &forward->out[0]);
        in[MOMENTS] = operand_stored(problem, &forward->out[1]);
        in[DMOMENTS] = operand_uniform(problem, in[MOMENTS].shape, -count / 8, count / 8);
    }
    if (row->residual)
        in[ADDEND] = operand_plain(problem, in[X].shape);
    problem->nan_spreads = true;
}

/* dx, and what comes to x through its moments. */
static Operand with_moments(Problem *problem, const Operand *dx, const Operand *x,
                            const Operand *moments, const Operand *dmoments)
{
    Operand total = operand_zeros(problem, dx->shape);
    double count = (double)moments_size(x, moments);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t mean = mean_of(x, moments, i), variance = mean + shape_columns(x->shape);
        double twice = 2 * (x->values[i] - moments->values[mean]);
        double level = dmoments->values[mean] / count;
        double tilt = twice * dmoments->values[variance] / count;
        total.values[i] = dx->values[i] + level + tilt;
        total.slack[i] = dx->slack[i] +
                         (dmoments->slack[mean] + fabs(twice) * dmoments->slack[variance]) / count +
                         2 * moments->slack[mean] * fabs(dmoments->values[variance]) / count +
                         rounding_slack(fabs(dx->values[i]) + fabs(level) + fabs(tilt));
    }
    return total;
}

static void add_term(Operand *sums, int64_t at, int64_t terms, Estimate dz, double factor)
{
    sums->values[at] += dz.value * factor;
    sums->slack[at] += sum_slack(terms, fabs(dz.value * factor)) + dz.slack * fabs(factor);
}

/* Turns da into the part of dx that does not come through the moments. */
static void solve_norm_gradient(Operand out[MAX_OUTPUTS], Problem *problem)
{
    const Operand *in = problem->in + 1;
    Operand *dx = &out[NORM_CONV_DX], *dmoments = &out[NORM_CONV_DX_MOMENTS];
    *dmoments = operand_zeros(problem, in[X_MOMENTS].shape);
    out[NORM_CONV_DWEIGHT] = operand_zeros(problem, in[WEIGHT].shape);
    out[NORM_CONV_DBIAS] = operand_zeros(problem, in[BIAS].shape);
    Operand z = normalized(problem->forward, ACTIVATION_NONE);
    int64_t channels = in[WEIGHT].count, rows = dx->count / channels;
    for (int64_t i = 0; i < dx->count; i++) {
        int64_t mean = mean_of(dx, dmoments, i), c = i % channels;
        double inverse = 1 / sqrt(in[X_MOMENTS].values[mean + channels] + NORM_EPSILON);
        double u = (in[X].values[i] - in[X_MOMENTS].values[mean]) * inverse;
        double scale = in[WEIGHT].values[c] * inverse;
        Estimate derivative =
            chain_derivative(problem->row->activation, 1, (Estimate){z.values[i], z.slack[i]});
        Estimate dz = {dx->values[i] * derivative.value,
                       dx->slack[i] * (derivative.value + derivative.slack) +
                           fabs(dx->values[i]) * derivative.slack};
        /* Only an expansion's moments have slack. The variance's is there up to three times. */
        dz.slack += 1.5 * fabs(dz.value) * in[X_MOMENTS].slack[mean + channels] * inverse * inverse;
        Estimate dz_u = {dz.value * u,
                         dz.slack * fabs(u) + fabs(dz.value) * in[X_MOMENTS].slack[mean] * inverse};
        add_term(&out[NORM_CONV_DBIAS], c, rows, dz, 1);
        add_term(&out[NORM_CONV_DWEIGHT], c, rows, dz_u, 1);
        add_term(dmoments, mean, rows, dz, -scale);
        add_term(dmoments, mean + channels, rows, dz_u, -scale * inverse / 2);
        operand_set(dx, i,
                    (Estimate){dz.value * scale,
                               fabs(scale) * (dz.slack + rounding_slack(fabs(dz.value)))});
    }
}

static void solve_outputs(Operand out[MAX_OUTPUTS], Problem *problem, bool through_moments)
{
    const Case *row = problem->row;
    Operand *in = problem->in + 1, *dx = &out[NORM_CONV_DX];
    Operand a = convolved_input(problem->forward), g = problem->in[0];
    if (row->measured) {
        g = with_moments(problem, &g, &in[Y], &in[MOMENTS], &in[DMOMENTS]);
        allow_rounding(row, &g);
    }
    Shape dw = in[W].shape;
    dw.type = TYPE_F32;
    *dx = operand_zeros(problem, in[X].shape);
    out[NORM_CONV_DW] = operand_zeros(problem, dw);
    convolve(row, (Operand *[]){dx, &in[W], &g}, IMAGE);
    convolve(row, (Operand *[]){&a, &out[NORM_CONV_DW], &g}, FILTER);
    if (row->normed)
        solve_norm_gradient(out, problem);
    for (int64_t i = 0; row->residual && i < dx->count; i++) {
        dx->slack[i] += rounding_slack(fabs(dx->values[i]) + fabs(in[ADDEND].values[i]));
        dx->values[i] += in[ADDEND].values[i];
    }
    if (row->normed && !row->fixed && through_moments) {
        allow_rounding(row, dx);
        *dx = with_moments(problem, dx, &in[X], &in[X_MOMENTS], &out[NORM_CONV_DX_MOMENTS]);
    }
    if (row->fixed)
        out[NORM_CONV_DX_MOMENTS] = (Operand){0};
}

/* Solves as if e were stored, and takes its gradient through the expansion. */
static void solve_expanded_outputs(Operand out[MAX_OUTPUTS], Problem *problem)
{
    Case row = *problem->row;
    row.residual = false;
    Problem forward = with_stored_expansion(problem->forward), plain = *problem;
    plain.row = &row;
    plain.forward = &forward;
    plain.in[1 + X] = forward.in[X];
    plain.in[1 + X_MOMENTS] = forward.in[X_MOMENTS];
    solve_outputs(out, &plain, true);

    Operand *in = problem->in + 1, de = out[NORM_CONV_DX];
    Operand *dx = &out[NORM_CONV_DX], *dexpansion = &out[NORM_CONV_DEXPANSION];
    *dx = operand_zeros(problem, in[X].shape);
    *dexpansion = operand_zeros(problem, in[EXPANSION].shape);
    dexpansion->shape.type = TYPE_F32;
    convolve_expansion(&row, (Operand *[]){dx, &in[EXPANSION], &de}, IMAGE);
    convolve_expansion(&row, (Operand *[]){&in[X], dexpansion, &de}, FILTER);
    for (int64_t i = 0; problem->row->residual && i < dx->count; i++) {
        double addend = in[ADDEND].values[i];
        dx->slack[i] += rounding_slack(fabs(dx->values[i]) + fabs(addend)) +
                        low_precision_slack(&row, fabs(addend));
        dx->values[i] += addend;
    }
}

/* Both as one vector. The second may be absent. */
static Operand fused(Problem *problem, const Operand *first, const Operand *second)
{
    Operand both = operand_zeros(problem, SHAPE(TYPE_F64, first->count + second->count));
    for (int64_t i = 0; i < both.count; i++)
        both.values[i] = i < first->count ? first->values[i] : second->values[i - first->count];
    return both;
}

/* What the gradient is the derivative of: y, and then its moments. */
static void solve_with_moments(Problem *problem)
{
    Operand *in = problem->in;
    if (problem->row->normed && !problem->row->fixed && !problem->row->expanded)
        in[X_MOMENTS] = moments_of(problem, &in[X], in[X_MOMENTS].shape);
    solve_forward(problem);
    problem->out[0] = fused(problem, &problem->out[0], &problem->out[1]);
}

static void solve_gradient(Problem *problem)
{
    enum { MOST_CHECKED = 4096 };
    Operand *out = problem->out;
    if (problem->row->expanded)
        solve_expanded_outputs(out, problem);
    else
        solve_outputs(out, problem, true);
    if (problem->row->residual || out->count > MOST_CHECKED)
        return;
    Operand given = fused(problem, &problem->in[0], &problem->in[1 + DMOMENTS]);
    problem_check_gradient(&out[NORM_CONV_DX], problem->forward, solve_with_moments, X, &given);
    problem_check_gradient(&out[NORM_CONV_DW], problem->forward, solve_with_moments, W, &given);
    for (int i = 0; problem->row->normed && i < 2; i++)
        problem_check_gradient(&out[NORM_CONV_DWEIGHT + i], problem->forward, solve_with_moments,
                               WEIGHT + i, &given);
    if (problem->row->expanded)
        problem_check_gradient(&out[NORM_CONV_DEXPANSION], problem->forward, solve_with_moments,
                               EXPANSION, &given);
}

/* dx depends on which other outputs were asked for. */
static void revise_gradient(Problem *problem, const uint8_t *const results[MAX_OUTPUTS])
{
    Operand out[MAX_OUTPUTS] = {0};
    if (!results[NORM_CONV_DX] || !problem->row->normed || problem->row->expanded)
        return;
    solve_outputs(out, problem, !results[NORM_CONV_DX_MOMENTS]);
    problem->out[NORM_CONV_DX] = out[NORM_CONV_DX];
}

const Reference norm_conv_family[] = {
    {KERNEL_NORM_CONV, .pose = pose_forward, .solve = solve_forward, .revise = revise_forward,
     .takes_bf16 = true},
    {KERNEL_NORM_CONV_GRADIENT, .pose = pose_gradient, .solve = solve_gradient,
     .revise = revise_gradient, .aliasing = {NORM_CONV_DX, 1 << (1 + ADDEND)},
     .optional_outputs = (1 << MAX_OUTPUTS) - 1},
    {0},
};

const Reference conv_norm_family[] = {
    {KERNEL_NORM_CONV, .pose = pose_with_y_norm, .solve = solve_with_y_norm, .takes_bf16 = true,
     .aliasing = {0, 1 << ADDEND}},
    {0},
};
