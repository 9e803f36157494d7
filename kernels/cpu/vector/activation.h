/* The activation functions and the choice of a maximum, for every kernel that fuses them. */
#pragma once

#include "kernels/cpu/vector/vector.h"

INLINE Vector activate(Activation activation, Vector z)
{
    return activation == ACTIVATION_RELU ? vector_larger(vector_of(0), z) : z;
}

/* The gradient of z, from that of y = activate(z). */
INLINE Vector activation_gradient(Activation activation, Vector dy, Vector y)
{
    return activation == ACTIVATION_RELU ? dy * vector_where(y != 0, vector_of(1)) : dy;
}

/* The first largest value so far, or else a NaN, and the cell that it came from. */
typedef struct Maximum {
    Vector value;
    Integers cell;
} Maximum;

INLINE Maximum maximum_with(Maximum best, Vector value, int32_t cell)
{
    Integers wins =
        (value > best.value) | (value != value); // NOLINT(misc-redundant-expression): NaN
    return (Maximum){vector_select(wins, value, best.value),
                     integers_select(wins, integers_of(cell), best.cell)};
}
