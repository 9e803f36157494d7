/* Answers a prompt with a language model, one token at a time. */
#pragma once

#include "train/rank.h"

typedef struct Candidate {
    int32_t id;
    float logit;
    double probability;
} Candidate;

typedef struct TokenPrediction {
    int32_t id;
    Candidate *candidates; /* the likeliest first */
} TokenPrediction;

typedef struct Generation {
    Tokens tokens; /* the prompt's, with the predictions in place; without those that wrap it */
    TokenPrediction *predictions;
    int64_t count;
} Generation;

typedef struct GenerationRequest {
    const Tokenizer *tokenizer;
    Tokens stops;       /* any of which ends a continuation */
    int64_t candidates; /* for each prediction; at most the vocabulary */
    int64_t max_new_tokens;
    double temperature;
    uint32_t number; /* of the prompt, so that equal ones draw differently */
} GenerationRequest;

typedef struct Generator {
    Arena *arena;
    Rank *rank;
    const GenerationRequest *request;
    int64_t vocabulary;
    float *logits;
    Candidate *ranked;
} Generator;

/* How a task answers a text. */
typedef struct Prompting {
    bool (*accepts)(const Tokenizer *tokenizer); /* optional: it has the special tokens needed */
    /* Adds the special tokens, for a model that sees `length` tokens. */
    bool (*add_special_tokens)(Tokens *tokens, Arena *arena, const Tokenizer *tokenizer,
                               int64_t length, Error *err);
    bool (*generate)(Generation *generation, const Generator *generator, Tokens prompt, Error *err);
    bool shows_candidates; /* even without --top */
} Prompting;

/* For `generate`: runs the model, and appends its prediction for token `row` of `context`. */
bool generation_predict(Generation *generation, const Generator *generator, Tokens context,
                        int64_t row, Error *err);

/* The prompt has its special tokens. The result lives in `arena`. */
bool generation_make(Generation *generation, Arena *arena, Rank *rank, Tokens prompt,
                     const GenerationRequest *request, Error *err);
