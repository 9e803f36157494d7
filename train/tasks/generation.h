/* Answers a prompt with a language model, one token at a time. */
#pragma once

#include "train/inference/inference.h"
#include "train/inference/sampling.h"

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
    const Job *job;
    const Tokenizer *tokenizer;
    Tokens stops;       /* any of which ends a continuation */
    int64_t candidates; /* for each prediction; from 0 to the vocabulary */
    int64_t max_new_tokens;
    Sampling sampling;
    bool is_chat; /* then Generation.tokens are the answer alone */
    /* Optional: is shown a continuation's tokens so far, whenever there are more. */
    void (*grew)(void *context, Tokens tokens);
    void *context;
} GenerationRequest;

typedef struct Generator {
    Arena *arena;
    Inference *inference;
    const GenerationRequest *request;
    float *logits;
    Candidate *scratch;
} Generator;

/* How a task answers a text. */
typedef struct Prompting {
    bool (*accepts)(const Tokenizer *tokenizer); /* optional: it has the special tokens needed */
    /* Adds the special tokens, for a model that sees `length` tokens. */
    bool (*add_special_tokens)(Tokens *tokens, Arena *arena, const Tokenizer *tokenizer,
                               int64_t length, Error *err);
    bool (*generate)(Generation *generation, const Generator *generator, Tokens prompt, Error *err);
    bool decodes;          /* it adds tokens, with a key-value cache */
    bool shows_candidates; /* even without --top */
} Prompting;

/* What prompts of up to `longest` tokens need. */
InferenceLimits generation_limits(const GenerationRequest *request, int64_t longest);

/* For `generate`: appends the prediction that the generator's logits make, and returns its id. */
int32_t generation_predict(Generation *generation, const Generator *generator);

/* The prompt has its special tokens. The result lives in `arena`. */
bool generation_make(Generation *generation, Arena *arena, Inference *inference, Tokens prompt,
                     const GenerationRequest *request, Error *err);
