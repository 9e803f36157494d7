/* How often each word of a text occurs, outside the part that is held out. */
#pragma once

#include "data/tokenizer/tables.h"
#include "data/tokenizer/tokenizer.h"

/* Training numbers these bytes with 32 bits. */
enum { WORD_COUNTS_MAX_MIB = 1024 };

/* Words are as the tokenizer cuts them, and its added tokens are none. Their order in `words`
 * depends on the threads. The caller frees it, also after a failure. */
bool word_counts_take(Lexicon *words, const Tokenizer *tokenizer, const TextFiles *files,
                      int threads, Error *err);
