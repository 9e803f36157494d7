/* Prints a text as its tokens come, in whole characters and without control characters. */
#pragma once

#include "data/tokenizer/tokenizer.h"

typedef struct TextStream {
    Detokenizer detokenizer;
    int64_t printed; /* tokens */
} TextStream;

/* Each takes all tokens so far. The first, whose context is a TextStream, holds back an unfinished
 * character. The second ends the line. */
void text_stream_print(void *context, Tokens tokens);
void text_stream_end(TextStream *stream, Tokens tokens);
