/* Byte-pair encoding: the commonest pair of neighbours becomes a token, again and again. */
#pragma once

#include "data/tokenizer/parts.h"

typedef struct Learned {
    Merge *merges;
    int32_t count;
} Learned;

/* Learns up to `wanted` merges from words and their counts, in whatever order those are. New tokens
 * are numbered from `first_id`. Of pairs as common, that with the lower ids is first. */
bool learn_merges(Learned *learned, Arena *arena, const Lexicon *words, const int32_t *byte_ids,
                  int32_t first_id, int32_t wanted, Error *err);
