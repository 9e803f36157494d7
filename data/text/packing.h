/* Samples of tokens, laid one after another into the parts of a micro-batch that base/batch.h
 * states. */
#pragma once

#include "base/batch.h"

typedef struct TokenPacker {
    const TextFormat *format;
    MicroBatchPlace *place;
    int32_t *ids, *positions, *token_indices, *spans, *labels, *rows, *row_token_indices;
    bool is_top;     /* each sample has a full length to itself */
    int64_t samples; /* laid so far */
    int64_t next;    /* the row at which the next sample starts */
    int64_t targets; /* named so far in `rows` */
} TokenPacker;

/* Chooses the rung for `place.tokens`, and makes all of the batch padding. */
TokenPacker packing_begin(void *batch, const SampleFormat *format, int64_t samples,
                          MicroBatchPlace place);

/* Makes a sample of the `count` ids that the caller has written from row `next` on. */
void packing_add_sample(TokenPacker *packing, int64_t count);

/* For a format that has BATCH_ROWS, before the row's sample is added. */
void packing_add_target(TokenPacker *packing, int64_t row, int32_t label);
