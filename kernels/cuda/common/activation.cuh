/* The activations and their derivatives. They branch once for a whole vector, and propagate NaN. */
#pragma once

#include "kernels/cuda/common/device.cuh"

DEVICE float normal_cdf(float x)
{
    return fmaf(0.5F, erff(x * 0.70710678F), 0.5F);
}

DEVICE float normal_pdf(float x)
{
    return 0.39894228F * expf(-0.5F * x * x);
}

/* __fdividef is accurate to 2 ulp, and gives 0 for a huge divisor. */
DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + expf(-x));
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u is x * (TANH_LINEAR + TANH_CUBIC * x^2). */
constexpr float TANH_LINEAR = 1.59576912F;
constexpr float TANH_CUBIC = 0.0713548163F;

DEVICE float tanh_gate(float x)
{
    return sigmoid(x * fmaf(TANH_CUBIC, x * x, TANH_LINEAR));
}

DEVICE float gelu_tanh_derivative(float x)
{
    float tail = tanh_gate(-fabsf(x));
    float chain_term = tail * (1 - tail) * x * fmaf(3 * TANH_CUBIC, x * x, TANH_LINEAR);
    return (x < 0 ? tail : 1 - tail) + (tail == 0 ? 0.0F : chain_term);
}

DEVICE bool is_capped(Activation activation, float x)
{
    return activation == ACTIVATION_RELU6 && x >= 6;
}

template <int W> DEVICE Vec<W> activate(Activation activation, Vec<W> x)
{
    if (activation == ACTIVATION_GELU) {
        for (int i = 0; i < W; i++)
            x.at[i] *= normal_cdf(x.at[i]);
    } else if (activation == ACTIVATION_SILU) {
        for (int i = 0; i < W; i++)
            x.at[i] *= sigmoid(x.at[i]);
    } else if (activation == ACTIVATION_GELU_TANH) {
        for (int i = 0; i < W; i++)
            x.at[i] *= tanh_gate(x.at[i]);
    } else if (activation != ACTIVATION_NONE) {
        for (int i = 0; i < W; i++)
            x.at[i] = x.at[i] <= 0 ? 0.0F : is_capped(activation, x.at[i]) ? 6.0F : x.at[i];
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
            float gate = sigmoid(x.at[i]);
            x.at[i] = gate * fmaf(x.at[i], 1 - gate, 1);
        }
    } else if (activation == ACTIVATION_GELU_TANH) {
        for (int i = 0; i < W; i++)
            x.at[i] = gelu_tanh_derivative(x.at[i]);
    } else {
        for (int i = 0; i < W; i++) {
            bool is_flat = x.at[i] <= 0 || is_capped(activation, x.at[i]);
            x.at[i] = activation != ACTIVATION_NONE && is_flat ? 0.0F : 1.0F;
        }
    }
    return x;
}

/* dy * f'(x). With the multiplication outside the branches, 16-bit pairs stay packed until then. */
template <int W> DEVICE Vec<W> times_derivative(Activation activation, Vec<W> dy, Vec<W> x)
{
    x = derivative(activation, x);
    for (int i = 0; i < W; i++)
        dy.at[i] *= x.at[i];
    return dy;
}
