#include "tests/kernels/references/norms.h"

int64_t moments_size(const Operand *x, const Operand *moments)
{
    return x->count / (moments->count / 2);
}

/* In 32 bits, which some processors divide four times as fast. It is most of the work here. */
static int64_t quotient(int64_t a, int64_t b)
{
    return (uint32_t)a / (uint32_t)b;
}

/* How far each variance lies past its mean. */
static int64_t moments_width(const Operand *moments)
{
    return quotient(moments->count / 2, moments->shape.dims[0]);
}

/* Where the mean for x[i] lies in the moments. */
static int64_t mean_index(const Operand *x, const Operand *moments, int64_t i)
{
    int64_t channels = shape_columns(x->shape), width = moments_width(moments);
    int64_t run = quotient(i, quotient(x->count, moments->shape.dims[0]));
    int64_t channel = i - quotient(i, channels) * channels;
    return run * 2 * width + quotient(channel, quotient(channels, width));
}

Operand moments_of(Problem *problem, const Operand *x, Shape shape)
{
    Operand moments = operand_zeros(problem, shape);
    int64_t width = moments_width(&moments), size = moments_size(x, &moments);
    for (int64_t i = 0; i < x->count && !problem->row->rms; i++) {
        int64_t at = mean_index(x, &moments, i);
        moments.values[at] += x->values[i] / (double)size;
        /* A sum that is shifted by one of its values has larger terms than these. */
        moments.slack[at] += sum_slack(size, 2 * fabs(x->values[i]) / (double)size);
    }
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &moments, i);
        double deviation = x->values[i] - moments.values[at];
        moments.values[at + width] += deviation * deviation / (double)size;
        /* A running mean is itself a float, which blurs each deviation. Summing raw squares
         * instead would err by an epsilon of the mean's square: 100 times this at OFFSET. */
        double blur = FLT_EPSILON * fabs(moments.values[at]);
        moments.slack[at + width] +=
            (sum_slack(size, 4 * deviation * deviation) + blur * (2 * fabs(deviation) + blur)) /
            (double)size;
    }
    return moments;
}

void norm_pose_weights(Operand weights[2], Problem *problem)
{
    Shape shape = SHAPE(TYPE_F32, shape_columns(case_shape(problem->row)));
    double weight = problem->row->activation == ACTIVATION_RELU6 ? 12 : 2; /* so that z passes 6 */
    weights[0] = operand_uniform(problem, shape, -weight, weight);
    weights[1] = operand_uniform(problem, shape, -0.5, 0.5);
}

static Estimate inverse_deviation(Norm norm, int64_t i)
{
    int64_t at = mean_index(norm.x, norm.moments, i) + moments_width(norm.moments);
    double variance = norm.moments->values[at] + NORM_EPSILON, value = 1 / sqrt(variance);
    return (Estimate){value, value * norm.moments->slack[at] / (2 * variance)};
}

static Estimate standardized(Norm norm, int64_t i)
{
    int64_t at = mean_index(norm.x, norm.moments, i);
    double deviation = norm.x->values[i] - norm.moments->values[at];
    Estimate inverse = inverse_deviation(norm, i);
    return (Estimate){deviation * inverse.value,
                      norm.moments->slack[at] * inverse.value + fabs(deviation) * inverse.slack};
}

static Estimate argument(Norm norm, int64_t i)
{
    int64_t c = i % norm.weight->count;
    Estimate u = standardized(norm, i);
    double weight = norm.weight->values[c], bias = norm.bias->values ? norm.bias->values[c] : 0;
    double residual = norm.residual ? norm.residual->values[i] : 0;
    double magnitude = fabs(u.value * weight) + fabs(bias) + fabs(residual);
    return (Estimate){u.value * weight + bias + residual,
                      u.slack * fabs(weight) + rounding_slack(magnitude)};
}

Operand norm_activated(Problem *problem, Norm norm)
{
    Operand y = operand_zeros(problem, norm.x->shape);
    for (int64_t i = 0; i < y.count; i++)
        operand_set(&y, i, activate(problem->row->activation, argument(norm, i)));
    return y;
}

Operand norm_derivative(Problem *problem, Norm norm)
{
    Operand derivative = operand_zeros(problem, norm.x->shape);
    for (int64_t i = 0; i < derivative.count; i++)
        operand_set(&derivative, i,
                    chain_derivative(problem->row->activation, 1, argument(norm, i)));
    return derivative;
}

static void add_term(Operand *sums, int64_t at, int64_t terms, Estimate dz, double factor)
{
    sums->values[at] += dz.value * factor;
    sums->slack[at] += sum_slack(terms, fabs(dz.value * factor)) + dz.slack * fabs(factor);
}

/* With u the standardized x, du = dz * weight, and means taken where the moments are:
 * dx = (du - mean(du) - u * mean(du * u)) / deviation. Fixed moments leave out the means, and
 * RMSNorm the first. */
Operand norm_solve_gradient(Problem *problem, Norm norm, const Operand *dy)
{
    const Operand *x = norm.x;
    Operand *dx = &problem->out[0], *dweight = &problem->out[1], *dbias = &problem->out[2];
    Operand dz = operand_zeros(problem, x->shape);
    Operand means = operand_zeros(problem, norm.moments->shape);
    int64_t channels = norm.weight->count, rows = x->count / channels;
    int64_t width = moments_width(&means), size = moments_size(x, &means);

    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &means, i), c = i % channels;
        double u = standardized(norm, i).value, share = norm.weight->values[c] / (double)size;
        Estimate term =
            chain_derivative(problem->row->activation, dy->values[i], argument(norm, i));
        operand_set(&dz, i, term);
        add_term(dbias, c, rows, term, 1);
        add_term(dweight, c, rows, term, u);
        if (!problem->row->fixed && !problem->row->rms)
            add_term(&means, at, size, term, share);
        if (!problem->row->fixed)
            add_term(&means, at + width, size, term, share * u);
    }
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = mean_index(x, &means, i);
        double u = standardized(norm, i).value, inverse = inverse_deviation(norm, i).value;
        double weight = norm.weight->values[i % channels], du = dz.values[i] * weight;
        dx->values[i] = inverse * (du - means.values[at] - u * means.values[at + width]);
        /* The means' slack counts twice: for their sums, and for the arithmetic here. */
        double inherited =
            dz.slack[i] * fabs(weight) + 2 * (means.slack[at] + fabs(u) * means.slack[at + width]);
        dx->slack[i] = inverse * (rounding_slack(fabs(du)) + inherited);
    }
    return dz;
}
