/* From a token's logits to the likeliest tokens, and to the one that is chosen. */
#pragma once

#include "base/common.h"

typedef struct Candidate {
    int32_t id;
    float logit;
    double probability;
} Candidate;

typedef struct Logits {
    const float *values;
    int32_t count;
    Candidate *scratch; /* room for as many */
} Logits;

/* The `count` likeliest, in order, with their shares of the softmax. */
void sampling_rank(Candidate *candidates, int64_t count, Logits logits);

/* As in transformers, these apply in this order. */
typedef struct Sampling {
    double temperature; /* 0 takes the likeliest */
    int64_t top_k;      /* keeps so many, and any that tie with the last; 0 keeps all */
    double top_p;       /* keeps the fewest whose probabilities add up to this; 1 keeps all */
    uint64_t seed;
    uint32_t prompt; /* its number, so that equal ones draw differently */
} Sampling;

/* A pure function of its arguments. `index` counts the prompt's new tokens. */
int32_t sampling_choose(const Sampling *sampling, Logits logits, uint32_t index);
