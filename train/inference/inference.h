/* A language model on one device, which gives the logits of one token at a time, in fp32. A prefill
 * runs a whole text, and a causal model keeps its keys and values. Each decode then adds a token.
 */
#pragma once

#include "data/tokenizer/tokenizer.h"
#include "train/job/job.h"

typedef struct Inference Inference;

typedef struct InferenceLimits {
    int64_t prefill; /* the most tokens of one */
    int64_t cache;   /* positions; 0 for a model that never decodes */
} InferenceLimits;

/* The snapshot must outlive it, and is then fit only to be freed. Neither limit is above the length
 * of the model's format. inference_close follows even a failure. */
bool inference_open(Inference **inference, const Job *job, Snapshot *snapshot,
                    InferenceLimits limits, Error *err);
/* May be called with NULL. */
void inference_close(Inference *inference);

/* Starts a new text, and gives the logits at token `row`. */
bool inference_prefill(float *logits, Inference *inference, Tokens tokens, int64_t row, Error *err);
/* Appends a token to that text, for which the cache has room, and gives the logits at it. */
bool inference_decode(float *logits, Inference *inference, int32_t id, Error *err);
