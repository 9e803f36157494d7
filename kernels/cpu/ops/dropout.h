/* Dropout's mask, for every kernel that fuses it. */
#pragma once

#include "base/batch.h"
#include "kernels/cpu/simd/vector.h"

/* This many elements are drawn at once. */
#define DROPOUT_RUN (8 * LANES)

#define dropout_factors PER_ISA(dropout_factors)
/* Computes dropout's factors, the scale or 0, for `count` elements of a token from element `first`
 * on, which is a multiple of 8. Writes round_up(count, DROPOUT_RUN) factors. */
void dropout_factors(float *factors, const DropoutParameters *parameters,
                     const MicroBatchHeader *place, uint32_t token_index, int64_t first,
                     int64_t count);
