/* Cuts text into added tokens and words, within which tokens merge. */
#pragma once

#include "data/tokenizer/tokenizer.h"

/* Gets an added token's id, or else NO_TOKEN and a word, which is not empty. */
typedef bool Receiver(void *context, int32_t id, Bytes word, Error *err);

/* For one thread. The tokenizer outlives it. */
typedef struct PreTokenizer PreTokenizer;

bool pre_tokenizer_new(PreTokenizer **pre_tokenizer, const Tokenizer *tokenizer, Receiver *receive,
                       void *context, Error *err);
/* Refuses text that is not UTF-8. Only the first part of a text gets a prefix space. */
bool pre_tokenizer_run(PreTokenizer *pre_tokenizer, Bytes text, bool is_first, Error *err);
void pre_tokenizer_split_special_tokens(PreTokenizer *pre_tokenizer);
/* May be called with NULL. */
void pre_tokenizer_free(PreTokenizer *pre_tokenizer);
