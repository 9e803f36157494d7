/* The activations and their derivatives. They branch once for a whole vector, and propagate NaN. */
#pragma once

#include "kernels/cuda/common/device.cuh"

DEVICE float normal_pdf(float x)
{
    return 0.39894228F * quick_exp2(-0.5F * LOG2_E * x * x);
}

/* Abramowitz and Stegun's formula 26.2.17, which is within 1e-7 before rounding. With erff, GELU on
 * 16-bit tensors is bound by arithmetic instead of memory. */
DEVICE float normal_cdf(float x)
{
    float t = quick_reciprocal(fmaf(0.2316419F, fabsf(x), 1));
    float series = fmaf(1.330274429F, t, -1.821255978F);
    series = fmaf(series, t, 1.781477937F);
    series = fmaf(series, t, -0.356563782F);
    series = fmaf(series, t, 0.319381530F);
    float tail = normal_pdf(x) * (series * t);
    return x < 0 ? tail : 1 - tail;
}

DEVICE float sigmoid(float x)
{
    return quick_reciprocal(1 + expf(-x));
}

/* For a gate, whose far tail multiplies to nothing and so needs fewer right digits. */
DEVICE float quick_sigmoid(float x)
{
    return quick_reciprocal(1 + quick_exp2(-LOG2_E * x));
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u is x * (TANH_LINEAR + TANH_CUBIC * x^2). */
constexpr float TANH_LINEAR = 1.59576912F;
constexpr float TANH_CUBIC = 0.0713548163F;

DEVICE float tanh_gate(float x)
{
    return quick_sigmoid(x * fmaf(TANH_CUBIC, x * x, TANH_LINEAR));
}

DEVICE float gelu_tanh_derivative(float x)
{
    float tail = tanh_gate(-fabsf(x));
    float chain_term = tail * (1 - tail) * x * fmaf(3 * TANH_CUBIC, x * x, TANH_LINEAR);
    return (x < 0 ? tail : 1 - tail) + (tail == 0 ? 0.0F : chain_term);
}

/* Hardswish is x times this with a slope of 1 / 6, and its derivative is this with 1 / 3. */
DEVICE float ramp(float x, float slope)
{
    return x <= -3 ? 0.0F : x >= 3 ? 1.0F : fmaf(x, slope, 0.5F);
}

DEVICE float leaky_slope(float x)
{
    return x > 0 ? 1.0F : LEAKY_RELU_SLOPE;
}

/* No activation, ReLU or ReLU6, as a type whose code is short and has no branch. A bound that does
 * not exist is NaN, which no value reaches. */
struct Clamp {
    float low;
    float high;
};

DEVICE Clamp clamp_of(Activation activation)
{
    return {activation == ACTIVATION_NONE ? NAN : 0.0F,
            activation == ACTIVATION_RELU6 ? 6.0F : NAN};
}

DEVICE bool is_flat(Clamp clamp, float x)
{
    return x <= clamp.low || x >= clamp.high;
}

template <int W> DEVICE Vec<W> activate(Clamp clamp, Vec<W> x)
{
    for (int i = 0; i < W; i++)
        x.at[i] = x.at[i] <= clamp.low ? clamp.low : x.at[i] >= clamp.high ? clamp.high : x.at[i];
    return x;
}

template <int W> DEVICE Vec<W> derivative(Clamp clamp, Vec<W> x)
{
    for (int i = 0; i < W; i++)
        x.at[i] = is_flat(clamp, x.at[i]) ? 0.0F : 1.0F;
    return x;
}

template <int W> DEVICE Vec<W> activate(Activation activation, Vec<W> x)
{
    if (activation == ACTIVATION_GELU) {
        for (int i = 0; i < W; i++)
            x.at[i] *= normal_cdf(x.at[i]);
    } else if (activation == ACTIVATION_SILU) {
        for (int i = 0; i < W; i++)
            x.at[i] *= quick_sigmoid(x.at[i]);
    } else if (activation == ACTIVATION_SIGMOID) {
        for (int i = 0; i < W; i++)
            x.at[i] = sigmoid(x.at[i]);
    } else if (activation == ACTIVATION_GELU_TANH) {
        for (int i = 0; i < W; i++)
            x.at[i] *= tanh_gate(x.at[i]);
    } else if (activation == ACTIVATION_TANH) {
        for (int i = 0; i < W; i++)
            x.at[i] = tanhf(x.at[i]);
    } else if (activation == ACTIVATION_HARDSWISH) {
        for (int i = 0; i < W; i++)
            x.at[i] *= ramp(x.at[i], 1.0F / 6);
    } else if (activation == ACTIVATION_LEAKY_RELU) {
        for (int i = 0; i < W; i++)
            x.at[i] *= leaky_slope(x.at[i]);
    } else if (activation != ACTIVATION_NONE) {
        x = activate(clamp_of(activation), x);
    }
    return x;
}

template <int W> DEVICE Vec<W> derivative(Activation activation, Vec<W> x)
{
    if (activation == ACTIVATION_GELU) {
        for (int i = 0; i < W; i++)
            x.at[i] = fmaf(x.at[i], normal_pdf(x.at[i]), normal_cdf(x.at[i]));
    } else if (activation == ACTIVATION_SILU) {
        for (int i = 0; i < W; i++) {
            float gate = quick_sigmoid(x.at[i]);
            x.at[i] = gate * fmaf(x.at[i], 1 - gate, 1);
        }
    } else if (activation == ACTIVATION_GELU_TANH) {
        for (int i = 0; i < W; i++)
            x.at[i] = gelu_tanh_derivative(x.at[i]);
    } else if (activation == ACTIVATION_TANH || activation == ACTIVATION_SIGMOID) {
        float stretch = activation == ACTIVATION_TANH ? 2.0F : 1.0F;
        for (int i = 0; i < W; i++) {
            float tail = sigmoid(-stretch * fabsf(x.at[i]));
            x.at[i] = stretch * stretch * tail * (1 - tail);
        }
    } else if (activation == ACTIVATION_HARDSWISH) {
        for (int i = 0; i < W; i++)
            x.at[i] = ramp(x.at[i], 1.0F / 3);
    } else if (activation == ACTIVATION_LEAKY_RELU) {
        for (int i = 0; i < W; i++)
            x.at[i] = leaky_slope(x.at[i]);
    } else {
        x = derivative(clamp_of(activation), x);
    }
    return x;
}

/* dy * f'(x). With the multiplication outside the branches, 16-bit pairs stay packed until then. */
template <int W, typename F> DEVICE Vec<W> times_derivative(F activation, Vec<W> dy, Vec<W> x)
{
    x = derivative(activation, x);
    for (int i = 0; i < W; i++)
        dy.at[i] *= x.at[i];
    return dy;
}

/* Calls body(f), where f is the activation, or a Clamp if it is one and the case is common. The
 * body is thus compiled twice, and a loop in it branches once. Variants that move one element at a
 * time are not worth that. */
template <int W, typename Body>
DEVICE void with_activation(Activation activation, bool is_common, Body body)
{
    if constexpr (W > 1)
        if (is_common && activation_is_clamp(activation))
            return body(clamp_of(activation));
    body(activation);
}

template <typename F> constexpr bool is_clamp = std::is_same_v<F, Clamp>;
