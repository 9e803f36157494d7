/* How far two back ends' results of one call lie apart, and how far they may. Both had the very
 * same inputs, so the only fair differences are those that the kernel's contract leaves open. */
#pragma once

#include "kernels/backend.h"

typedef struct Mismatch {
    double size; /* the largest difference in a tensor, as a part of its largest element */
    double tolerance;
    int output;
} Mismatch;

/* That of the worst output. `call` has its inputs in host memory, and the others their outputs. */
Mismatch mismatch_of(const Call *call, const Call *found, const Call *expected);

/* The part of its tolerance that it takes up. Never a NaN. */
static inline double mismatch_share(Mismatch mismatch)
{
    return mismatch.size == 0 ? 0 : mismatch.size / mismatch.tolerance;
}
