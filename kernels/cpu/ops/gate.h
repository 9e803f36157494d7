/* A gate, as activation.c defines it, and SiLU for the loops that have their own copy of it. */
#pragma once

#include "kernels/cpu/simd/exponential.h"

typedef struct Gate {
    Vector tail;       /* at -|x| */
    Vector derivative; /* at x */
} Gate;

INLINE Vector gate_at(Gate gate, Vector x)
{
    return vector_select(x > 0, 1 - gate.tail, gate.tail);
}

/* x times the gate, or the derivative of that. */
INLINE Vector times_gate(Gate gate, Vector x, bool derivative)
{
    Vector value = gate_at(gate, x);
    return derivative ? vector_multiply_add(x, gate.derivative, value) : x * value;
}

INLINE void logistic_gates(Gate gates[], const Vector magnitudes[], int vectors)
{
    Vector exps[INTERLEAVE];
    UNROLL
    for (int v = 0; v < vectors; v++)
        exps[v] = -magnitudes[v];
    exponentials(exps, vectors);
    UNROLL
    for (int v = 0; v < vectors; v++) {
        Vector head = 1 / (1 + exps[v]);
        gates[v] = (Gate){exps[v] * head, exps[v] * head * head};
    }
}

INLINE Vector silu(Vector x, bool derivative)
{
    Vector magnitude = vector_where(integers_of(INT32_MAX), x);
    Gate gate;
    logistic_gates(&gate, &magnitude, 1);
    return times_gate(gate, x, derivative);
}
