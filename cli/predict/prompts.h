/* The texts that `predict` is given, tokenized and checked before the first is answered. */
#pragma once

#include "data/text/chat_format.h"
#include "train/tasks/generation.h"

typedef struct Prompt {
    const char *text;
    Tokens tokens; /* as the model takes them */
} Prompt;

typedef struct Prompts {
    Prompt *values;
    int count;
} Prompts;

typedef struct PromptOptions {
    const char *field;      /* with one, the files are JSON Lines */
    const ChatFormat *chat; /* resolved; with one, each text is a user's message */
    const char *system;     /* optional, with `chat` */
} PromptOptions;

/* Each word is a file with a text on each line, or else a text. */
bool prompts_read(Prompts *prompts, Arena *arena, Texts words, PromptOptions options,
                  const Tokenizer *tokenizer, const Job *job, Error *err);
