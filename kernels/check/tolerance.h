/* How far two back ends' results of one call lie apart, and how far they may. Both had the very
 * same inputs, so the only fair differences are those that the kernel's contract leaves open. */
#pragma once

#include "kernels/backend.h"

/* A call's outputs, in host memory. */
typedef struct Outputs {
    void *data[MAX_OUTPUTS];
} Outputs;

typedef struct Mismatch {
    double size; /* the largest difference in a tensor, as a part of its largest element */
    double tolerance;
    int output;
} Mismatch;

/* That of the worst output. `call` has its inputs in host memory. */
Mismatch mismatch_of(const Call *call, const Outputs *found, const Outputs *expected);

/* The part of its tolerance that it takes up. Never a NaN. */
static inline double mismatch_share(Mismatch mismatch)
{
    return mismatch.size == 0 ? 0 : mismatch.size / mismatch.tolerance;
}
