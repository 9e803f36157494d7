/* The texts that `predict` is given, tokenized and checked before the first is answered. */
#pragma once

#include "train/tasks/generation.h"

typedef struct Prompt {
    const char *text;
    Tokens tokens; /* as the model takes them */
} Prompt;

typedef struct Prompts {
    Prompt *values;
    int count;
} Prompts;

/* Each word is a file with a text on each line, or else a text. With a `field`, the files are JSON
 * Lines. */
bool prompts_read(Prompts *prompts, Arena *arena, Texts words, const char *field,
                  const Tokenizer *tokenizer, const Job *job, Error *err);
