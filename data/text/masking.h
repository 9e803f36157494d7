/* Chooses and hides the tokens that a masked language model must predict. */
#pragma once

#include "data/text/packing.h"
#include "data/tokenizer/tokenizer.h"

/* The ids of a data set. */
typedef struct Vocabulary {
    Tokenizer *tokenizer; /* masked text lacks one only if it is synthetic */
    int64_t size;
    SpecialTokens specials;
} Vocabulary;

/* What a sample's mask is a function of, in the terms of random_words. */
typedef struct MaskPlace {
    uint64_t seed;
    uint32_t stream, time, place;
} MaskPlace;

/* Masks the `count` ids that are about to become the packing's next sample, and adds
 * the targets. */
void masking_apply(TokenPacker *packing, int64_t count, const Vocabulary *vocabulary,
                   MaskPlace place);
