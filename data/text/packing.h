/* Packs samples of tokens, one after another, into a micro-batch. Its fields are all i32:
 *   ids                [tokens]
 *   positions          [tokens]      rows of the position embedding
 *   token_indices      [tokens]      for the RNG: sample in the global batch * length + position
 *   spans              [samples, 2]  each sample's first token, and its count
 *   labels             [targets]
 * Where only some tokens have a label, there are also:
 *   rows               [targets]     the token of each label
 *   row_token_indices  [targets]     its token index
 * Where a pair's texts are told apart, there is also:
 *   token_types        [tokens] */
#pragma once

#include "base/batch.h"

SampleFormat packing_format(TextFormat text);
void packing_add_row_fields(SampleFormat *format);

typedef struct TokenPacker {
    const TextFormat *format;
    MicroBatchHeader *place;
    int32_t *ids, *positions, *token_indices, *spans, *labels, *rows, *row_token_indices,
        *token_types;
    bool is_largest; /* in the largest length bucket, each sample has a full length to itself */
    int64_t samples; /* packed so far */
    int64_t next;    /* the row at which the next sample starts */
    int64_t targets; /* named so far in `rows` */
} TokenPacker;

/* Chooses the length bucket that holds `needed`, and fills the batch with padding. Where the tokens
 * bound the targets, those need not be counted. */
TokenPacker packing_begin(void *batch, const TextFormat *format, const BatchLayout *layout,
                          const LengthBuckets *buckets, MicroBatchHeader place, Capacity needed);

/* Makes a sample of the `count` ids that the caller has written from row `next` on. */
void packing_add_sample(TokenPacker *packer, int64_t count);

/* For a format that has "rows", before the row's sample is added. */
void packing_add_target(TokenPacker *packer, int64_t row, int32_t label);
