/* The GELUs and SiLU. Each is x times a gate that rises from 0 to 1 and is symmetric about x = 0,
 * so the gate is computed at -|x|, where it is small and nothing cancels. */
#include "kernels/cpu/vector/activation.h"

#include "kernels/cpu/vector/exponential.h"

typedef struct Gate {
    Vector tail;  /* at -|x| */
    Vector slope; /* at x */
} Gate;

/* The normal distribution. Its tail is u p(u) e^(-x^2 / 2) with u = 1 / (1 + 5 |x| / 16), where p
 * is fitted for the least relative error: 8e-8, up to |x| = 13.3, where the tail is denormal. */
INLINE Gate normal_gate(Vector magnitude)
{
    static const float fit[] = {-0.00816628616F, 0.0737815276F,  -0.212371886F,
                                0.224274412F,    -0.0596831664F, 0.127586201F,
                                0.104360424F,    0.125593692F,   0.124625131F};
    Vector u = 1 / vector_multiply_add(magnitude, vector_of(5.0F / 16), vector_of(1));
    Vector bell = exponential(-0.5F * magnitude * magnitude);
    return (Gate){u * polynomial(u, fit, COUNT_OF(fit)) * bell,
                  bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

INLINE Gate logistic_gate(Vector magnitude)
{
    Vector power = exponential(-magnitude);
    Vector head = 1 / (1 + power);
    return (Gate){power * head, power * head * head};
}

/* (1 + tanh(t)) / 2 is the logistic function of 2 t. The bound lies where the tail is zero, and
 * keeps the powers finite. */
INLINE Gate tanh_gate(Vector magnitude)
{
    const double linear = M_2_SQRTPI * M_SQRT2;
    const double cubic = 0.044715 * linear;
    Vector bounded = vector_smaller(vector_of(16), magnitude);
    Vector square = bounded * bounded;
    Vector first = vector_of((float)linear);
    Gate gate =
        logistic_gate(bounded * vector_multiply_add(square, vector_of((float)cubic), first));
    gate.slope *= vector_multiply_add(square, vector_of((float)(3 * cubic)), first);
    return gate;
}

INLINE Gate gate_of(Activation activation, Vector x)
{
    Vector magnitude = vector_where(integers_of(INT32_MAX), x);
    if (activation == ACTIVATION_GELU_TANH)
        return tanh_gate(magnitude);
    return activation == ACTIVATION_GELU ? normal_gate(magnitude) : logistic_gate(magnitude);
}

INLINE Vector gate_value(Gate gate, Vector x)
{
    return vector_select(x > 0, 1 - gate.tail, gate.tail);
}

Vector gated_value(Activation activation, Vector x)
{
    return x * gate_value(gate_of(activation, x), x);
}

Vector gated_slope(Activation activation, Vector x)
{
    Gate gate = gate_of(activation, x);
    return vector_multiply_add(x, gate.slope, gate_value(gate, x));
}
