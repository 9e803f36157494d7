#pragma once

#include "data/tokenizer/tokenizer.h"

/* Lays out a micro-batch of one sample, in a format that `is_prompt`, which asks about token `row`.
 * The tokens include any special ones, and are at most the format's length. */
void prompt_fill(void *batch, const SampleFormat *format, Tokens tokens, int64_t row);
