/* The GELUs and SiLU. Each is x times a gate that rises from 0 to 1 and is symmetric about x = 0,
 * so the gate is computed at -|x|, where it is small and nothing cancels. The sigmoid is such a
 * gate, and tanh is one stretched. The gates of hardswish and leaky ReLU are straight pieces. */
#include "kernels/cpu/ops/activation.h"

#include "kernels/cpu/ops/gate.h"

/* The normal distribution. Its tail is u p(u) e^(-x^2 / 2) with u = 1 / (1 + 5 |x| / 16), where p
 * is fitted for the least relative error: 8e-8, up to |x| = 13.3, where the tail is denormal. */
INLINE void normal_gates(Gate gates[], const Vector magnitudes[], int vectors)
{
    static const float fit[] = {-0.00816628616F, 0.0737815276F,  -0.212371886F,
                                0.224274412F,    -0.0596831664F, 0.127586201F,
                                0.104360424F,    0.125593692F,   0.124625131F};
    Vector u[INTERLEAVE];
    Vector p[INTERLEAVE];
    Vector gaussians[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        p[v] = u[v] = 1 / vector_multiply_add(magnitudes[v], vector_of(5.0F / 16), vector_of(1));
        gaussians[v] = -0.5F * magnitudes[v] * magnitudes[v];
    }
    exponentials(gaussians, vectors);
    polynomials(p, vectors, fit, COUNT_OF(fit));
    UNROLL
    for (int v = 0; v < vectors; v++)
        gates[v] =
            (Gate){u[v] * p[v] * gaussians[v], gaussians[v] * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

/* (1 + tanh(t)) / 2 is the logistic function of 2 t. The bound lies where the tail is zero, and
 * keeps the powers finite. */
INLINE void tanh_gates(Gate gates[], const Vector magnitudes[], int vectors)
{
    const double linear = M_2_SQRTPI * M_SQRT2;
    const double cubic = 0.044715 * linear;
    const Vector first = vector_of((float)linear);
    Vector squares[INTERLEAVE];
    Vector doubled[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        Vector bounded = vector_min(vector_of(16), magnitudes[v]);
        squares[v] = bounded * bounded;
        doubled[v] = bounded * vector_multiply_add(squares[v], vector_of((float)cubic), first);
    }
    logistic_gates(gates, doubled, vectors);
    UNROLL
    for (int v = 0; v < vectors; v++)
        gates[v].derivative *=
            vector_multiply_add(squares[v], vector_of((float)(3 * cubic)), first);
}

/* tanh |x| is 1 less twice the logistic function of -2 |x|. Near 0 that cancels, and Taylor's
 * series takes over. It is rare, so it stays out of line. */
static __attribute__((noinline)) Vector hyperbolic_tangent(Vector x, bool derivative)
{
    static const float taylor[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    Vector doubled = 2 * vector_where(integers_of(INT32_MAX), x);
    Gate gate;
    logistic_gates(&gate, &doubled, 1);
    if (derivative)
        return 4 * gate.derivative;
    Vector series = x * x;
    polynomials(&series, 1, taylor, COUNT_OF(taylor));
    Vector magnitude = 1 - 2 * gate.tail;
    return vector_select(doubled < 0.5F, x * series, vector_select(x > 0, magnitude, -magnitude));
}

INLINE Vector piecewise_linear(Vector x, Activation activation, bool derivative)
{
    const Vector one = vector_of(1);
    if (activation == ACTIVATION_LEAKY_RELU) {
        Vector slope = vector_select(x > 0, one, vector_of(LEAKY_RELU_SLOPE));
        return derivative ? slope : x * slope;
    }
    Vector middle = derivative ? x * (1.0F / 3) + 0.5F : (x + 3) * (1.0F / 6);
    Vector factor = vector_select(x >= 3, one, vector_where(~(x <= -3), middle));
    return derivative ? factor : x * factor;
}

/* Replaces each x by the activation's value there, or by its derivative. */
INLINE void apply(Vector x[], int vectors, Activation activation, bool derivative)
{
    if (activation == ACTIVATION_TANH) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            x[v] = hyperbolic_tangent(x[v], derivative);
        return;
    }
    if (activation == ACTIVATION_HARDSWISH || activation == ACTIVATION_LEAKY_RELU) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            x[v] = piecewise_linear(x[v], activation, derivative);
        return;
    }
    Vector magnitudes[INTERLEAVE];
    Gate gates[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++)
        magnitudes[v] = vector_where(integers_of(INT32_MAX), x[v]);
    if (activation == ACTIVATION_GELU)
        normal_gates(gates, magnitudes, vectors);
    else if (activation == ACTIVATION_GELU_TANH)
        tanh_gates(gates, magnitudes, vectors);
    else
        logistic_gates(gates, magnitudes, vectors);
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (activation == ACTIVATION_SIGMOID)
            x[v] = derivative ? gates[v].derivative : gate_at(gates[v], x[v]);
        else
            x[v] = times_gate(gates[v], x[v], derivative);
    }
}

Vector gated_value(Activation activation, Vector x)
{
    apply(&x, 1, activation, false);
    return x;
}

void gated_values(Activation activation, Vector *x, int64_t count)
{
    int64_t i = 0;
    for (; i + INTERLEAVE <= count; i += INTERLEAVE)
        apply(x + i, INTERLEAVE, activation, false);
    for (; i < count; i++)
        x[i] = gated_value(activation, x[i]);
}

Vector gated_derivative(Activation activation, Vector x)
{
    apply(&x, 1, activation, true);
    return x;
}

/* `dy` and the sums are absent in the forward pass. */
typedef struct GatedRow {
    TypedPointer result, x, dy;
    const float *bias;
    Vector *sums;
} GatedRow;

/* From column `first`. Each vector has `left` elements. */
INLINE void gate_vectors(GatedRow row, int64_t first, int vectors, int64_t left,
                         Activation activation, bool backward)
{
    Vector x[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++)
        x[v] = typed_load(row.x, first + v * LANES, left) +
               vector_load(row.bias + first + v * LANES, left);
    apply(x, vectors, activation, backward);
    UNROLL
    for (int v = 0; v < vectors; v++) {
        if (backward) {
            x[v] *= typed_load(row.dy, first + v * LANES, left);
            row.sums[(uint64_t)first / LANES + v] += x[v];
        }
        typed_store(row.result, first + v * LANES, x[v], left);
    }
}

INLINE void gate_row(GatedRow row, int64_t count, Activation activation, bool backward)
{
    row.result.bf16 = row.dy.bf16 = row.x.bf16; /* as they are, but now the compiler knows */
    int64_t c = 0;
    for (; c + INTERLEAVE * LANES <= count; c += INTERLEAVE * LANES)
        gate_vectors(row, c, INTERLEAVE, LANES, activation, backward);
    for (; c < count; c += LANES)
        gate_vectors(row, c, 1, count - c, activation, backward);
}

void gated_bias(const Call *call, Range rows)
{
    Activation activation = ((const ActivationParameters *)call->parameters)->activation;
    int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t at = rows.first * columns, end = at + rows.count * columns; at < end;
         at += columns)
        gate_row((GatedRow){typed_from(typed_of(&call->out[0]), at),
                            typed_from(typed_of(&call->in[0]), at), .bias = call->in[1].data},
                 columns, activation, false);
}

void gated_bias_gradient(const Call *call, Range rows, ColumnSums sums)
{
    Activation activation = ((const ActivationParameters *)call->parameters)->activation;
    int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        gate_row((GatedRow){typed_from(typed_of(&call->out[1]), row * columns),
                            typed_from(typed_of(&call->in[1]), row * columns),
                            typed_from(typed_of(&call->in[0]), row * columns), call->in[2].data,
                            sums.recent},
                 columns, activation, true);
        column_sums_end_row(sums, row);
    }
}
