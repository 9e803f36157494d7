/* How far two back ends' results of one call lie apart, and how far they may. Both had the very
 * same inputs, so the only fair differences are those that the kernel's contract leaves open. */
#pragma once

#include "kernels/backend.h"

/* A call's outputs, in host memory. */
typedef struct Outputs {
    void *data[MAX_OUTPUTS];
} Outputs;

typedef struct Discrepancy {
    double size; /* the largest difference in a tensor, as a part of its largest element */
    double tolerance;
    int output;
} Discrepancy;

/* That of the worst output. `call` has its inputs in host memory. */
Discrepancy discrepancy_of(const Call *call, const Outputs *found, const Outputs *expected);

/* The part of its tolerance that it takes up. Never a NaN. */
static inline double discrepancy_share(Discrepancy discrepancy)
{
    return discrepancy.size == 0 ? 0 : discrepancy.size / discrepancy.tolerance;
}
