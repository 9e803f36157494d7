/* Asks a language model to fill in the masks of a prompt, or to continue it. */
#pragma once

#include "train/rank.h"

typedef struct Candidate {
    int32_t id;
    float logit;
    double probability;
} Candidate;

typedef struct Prediction {
    int32_t id;
    Candidate *candidates; /* the likeliest first */
} Prediction;

typedef struct Generation {
    Tokens tokens; /* the prompt's, with the predictions in place; without those that wrap it */
    Prediction *predictions;
    int64_t count;
} Generation;

typedef struct GenerationRequest {
    const Tokenizer *tokenizer;
    Tokens stops;       /* any of which ends a continuation */
    int64_t candidates; /* for each prediction; at most the vocabulary */
    int64_t most_tokens;
    double temperature;
    uint32_t number; /* of the prompt, so that equal ones draw differently */
} GenerationRequest;

/* A masked model's prompt has its first and last special tokens, and fits the model's length. A
 * longer continuation sees only the tokens that fit. The result lives in `arena`. */
bool generation_make(Generation *generation, Arena *arena, Rank *rank, Tokens prompt,
                     const GenerationRequest *request, Error *err);
