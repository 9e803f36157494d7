/* The activation functions and the argmax of pooling, for every kernel that fuses them. */
#pragma once

#include "kernels/cpu/simd/columns.h"

/* An activation as the kernels apply it. No activation, ReLU and ReLU6 are one clamp, so that one
 * copy of a loop serves them all; a bound of NaN is none, since nothing compares with it. */
typedef struct ActivationSpec {
    Activation gated; /* any other activation, in place of the clamp; or none */
    float low, high;
} ActivationSpec;

INLINE ActivationSpec activation_spec(Activation activation)
{
    return (ActivationSpec){activation_is_clamp(activation) ? ACTIVATION_NONE : activation,
                            activation == ACTIVATION_NONE ? NAN : 0,
                            activation == ACTIVATION_RELU6 ? 6 : NAN};
}

/* These are long, so they are called and not copied into every loop. */
#define gated_value PER_ISA(gated_value)
#define gated_values PER_ISA(gated_values)
#define gated_derivative PER_ISA(gated_derivative)
__attribute__((const)) Vector gated_value(Activation activation, Vector x);
__attribute__((const)) Vector gated_derivative(Activation activation, Vector x);
/* In place, and faster than one at a time. */
void gated_values(Activation activation, Vector *x, int64_t count);

/* Some rows of the kernels bias and bias_gradient, with such an activation. */
#define gated_bias PER_ISA(gated_bias)
#define gated_bias_gradient PER_ISA(gated_bias_gradient)
void gated_bias(const Call *call, Range rows);
void gated_bias_gradient(const Call *call, Range rows, ColumnSums sums);

INLINE Vector activate(ActivationSpec act, Vector z)
{
    if (act.gated)
        return gated_value(act.gated, z);
    return vector_min(vector_of(act.high), vector_max(vector_of(act.low), z));
}

/* The gradient of z, from that of y = activate(z). */
INLINE Vector activation_gradient(ActivationSpec act, Vector dy, Vector z)
{
    if (act.gated)
        return dy * gated_derivative(act.gated, z);
    return dy * vector_is_between(z, act.low, act.high);
}

/* The first largest value so far, or else a NaN, and the cell that it came from. */
typedef struct Maximum {
    Vector value;
    Integers cell;
} Maximum;

INLINE Maximum maximum_with(Maximum best, Vector value, int32_t cell)
{
    Integers wins = (value > best.value) | vector_is_nan(value);
    return (Maximum){vector_select(wins, value, best.value),
                     integers_select(wins, integers_of(cell), best.cell)};
}
