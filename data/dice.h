/* The random numbers of one entry of `data.augment` for one sample. */
#pragma once

#include "base/random.h"

typedef struct Dice {
    uint64_t seed;
    uint32_t entry; /* its place in the list */
    uint32_t step;
    uint32_t place; /* the sample's, in the global batch */
    uint32_t rolls; /* made so far */
} Dice;

RandomWords dice_roll(Dice *dice);

/* From the distribution Beta(alpha, alpha). */
double dice_beta(Dice *dice, double alpha);
