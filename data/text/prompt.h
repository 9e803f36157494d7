/* A micro-batch of one sample, which asks the model about one of its tokens. */
#pragma once

#include "data/tokenizer/tokenizer.h"

/* Each sample has one target, so it serves a classifier too. */
SampleFormat prompt_format(TextFormat text);

/* The tokens include any special ones, and are at most the format's length. */
void prompt_fill(void *batch, const SampleFormat *format, Tokens tokens, int64_t row);
