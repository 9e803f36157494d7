/* Dropout's mask, as kernels.h defines it. */
#pragma once

#include "base/random.h"
#include "kernels/cuda/common/device.cuh"

/* The Philox block that decides DRAW_ELEMENTS elements, from DRAW_ELEMENTS * draw on. */
DEVICE RandomWords dropout_draw(const DropoutParameters &dropout, uint32_t step,
                                uint32_t token_index, uint32_t draw)
{
    return random_words(dropout.seed, dropout.stream, step, token_index, draw);
}

/* The scale or 0, for an element of this draw. An index into the words would put them in memory. */
DEVICE float dropout_factor(const DropoutParameters &dropout, RandomWords words, uint32_t element)
{
    uint32_t early = element & 2 ? words.word[1] : words.word[0];
    uint32_t late = element & 2 ? words.word[3] : words.word[2];
    uint32_t word = element & 4 ? late : early;
    uint32_t bits = element & 1 ? word >> 16 : word & 0xffff;
    return bits >= dropout.threshold ? dropout.scale : 0.0F;
}

/* Applies dropout to the vector of a token's elements that starts at `first`, a multiple of W. It
 * computes a whole Philox block, or none if the threshold is 0. */
template <int W>
DEVICE Vec<W> dropout_vector(const DropoutParameters &dropout, uint32_t step, uint32_t token_index,
                             uint32_t first, Vec<W> x)
{
    if (!dropout.threshold)
        return x;
    RandomWords words = dropout_draw(dropout, step, token_index, first / DRAW_ELEMENTS);
    for (int i = 0; i < W; i++)
        x.at[i] *= dropout_factor(dropout, words, (first & (DRAW_ELEMENTS - W)) | i);
    return x;
}
