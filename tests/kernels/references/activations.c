/* The activation functions and their derivatives, for an argument that is itself uncertain. */
#include "tests/kernels/references/references.h"

/* Above the first and second derivatives of GELU and SiLU everywhere. */
#define STEEPEST 1.13
/* From here on, a gate is within an epsilon of 0 or 1. */
#define SATURATED 17
/* In the argument of GELU's tanh. */
#define CUBIC 0.044715

static bool is_smooth(Activation activation)
{
    return activation == ACTIVATION_GELU || activation == ACTIVATION_GELU_TANH ||
           activation == ACTIVATION_SILU;
}

/* A smooth activation is x times this. */
static double gate(Activation activation, double x)
{
    if (activation == ACTIVATION_GELU_TANH)
        return (1 + tanh(sqrt(2 / acos(-1)) * (x + CUBIC * x * x * x))) / 2;
    return activation == ACTIVATION_GELU ? erfc(-x / sqrt(2)) / 2 : 1 / (1 + exp(-x));
}

static double gate_derivative(Activation activation, double x)
{
    if (activation == ACTIVATION_GELU_TANH)
        return gate(activation, x) * gate(activation, -x) * sqrt(8 / acos(-1)) *
               (1 + 3 * CUBIC * x * x);
    return activation == ACTIVATION_GELU ? exp(-x * x / 2) / sqrt(2 * acos(-1))
                                         : gate(activation, x) * gate(activation, -x);
}

static bool is_flat(Activation activation, double x)
{
    return (activation != ACTIVATION_NONE && x <= 0) || (activation == ACTIVATION_RELU6 && x >= 6);
}

static bool is_near_corner(Activation activation, Estimate x)
{
    return is_flat(activation, x.value - x.slack) != is_flat(activation, x.value + x.slack);
}

/* Hardswish's derivative is at most 1.5, and jumps by a half at each of its corners. */
static Estimate hardswish_derivative(Estimate x)
{
    double value = x.value <= -3 ? 0 : x.value >= 3 ? 1 : x.value / 3 + 0.5;
    bool is_near = fabs(fabs(x.value) - 3) < x.slack;
    return (Estimate){value, x.slack / 3 + rounding_slack(1.5) + (is_near ? 0.5 : 0)};
}

static double leaky_slope(double x)
{
    return x > 0 ? 1 : 0.01;
}

/* A gate that is computed as (1 + erf) / 2 errs by epsilons of 1, however small it is. */
Estimate activate(Activation activation, Estimate x)
{
    if (activation == ACTIVATION_TANH)
        return (Estimate){tanh(x.value), x.slack + rounding_slack(fabs(tanh(x.value)))};
    if (activation == ACTIVATION_SIGMOID) {
        double y = gate(activation, x.value);
        return (Estimate){y, x.slack / 4 + rounding_slack(y) + UNDERFLOW_SLACK};
    }
    if (activation == ACTIVATION_HARDSWISH)
        return (Estimate){x.value * fmin(fmax(x.value + 3, 0), 6) / 6,
                          1.5 * x.slack + rounding_slack(fabs(x.value))};
    if (activation == ACTIVATION_LEAKY_RELU) {
        double y = x.value * leaky_slope(x.value);
        return (Estimate){y, x.slack + rounding_slack(fabs(y))};
    }
    if (is_smooth(activation))
        return (Estimate){x.value * gate(activation, x.value),
                          STEEPEST * x.slack + rounding_slack(fabs(x.value))};
    if (!is_flat(activation, x.value))
        return x;
    return (Estimate){x.value <= 0 ? 0 : 6, is_near_corner(activation, x) ? x.slack : 0};
}

Estimate chain_derivative(Activation activation, double dy, Estimate x)
{
    if (activation == ACTIVATION_TANH)
        return (Estimate){dy * (1 - tanh(x.value) * tanh(x.value)),
                          fabs(dy) * (x.slack + rounding_slack(1))};
    if (activation == ACTIVATION_SIGMOID)
        return (Estimate){dy * gate_derivative(activation, x.value),
                          fabs(dy) * (x.slack + rounding_slack(1)) / 4};
    if (activation == ACTIVATION_HARDSWISH) {
        Estimate derivative = hardswish_derivative(x);
        return (Estimate){dy * derivative.value, fabs(dy) * derivative.slack};
    }
    if (activation == ACTIVATION_LEAKY_RELU) {
        double dx = dy * leaky_slope(x.value);
        return (Estimate){dx, is_near_corner(activation, x) ? fabs(dy) : rounding_slack(fabs(dx))};
    }
    if (!is_smooth(activation))
        return (Estimate){dy * !is_flat(activation, x.value),
                          is_near_corner(activation, x) ? fabs(dy) : 0};
    double derivative = gate(activation, x.value) + x.value * gate_derivative(activation, x.value);
    double magnitude = 1 + fmin(fabs(x.value), SATURATED);
    return (Estimate){dy * derivative, fabs(dy) * (STEEPEST * x.slack + rounding_slack(magnitude))};
}
