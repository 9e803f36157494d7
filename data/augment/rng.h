/* The random numbers of one entry of `data.augment` for one sample. */
#pragma once

#include "base/random.h"

typedef struct Rng {
    uint64_t seed;
    uint32_t entry; /* its place in the list */
    uint32_t step;
    uint32_t place;   /* the sample's, in the global batch */
    uint32_t counter; /* the draws so far */
} Rng;

RandomWords rng_next(Rng *rng);

/* From the distribution Beta(alpha, alpha). */
double rng_beta(Rng *rng, double alpha);
