/* What transformers needs beside a language model's weights. A run folder has them as an export
 * does, so that either can be another run's model.weights. */
#pragma once

#include "cli/run/folder.h"
#include "data/tokenizer/tokenizer.h"
#include "train/job/job.h"

/* `source` is the folder that the model comes from, whose generation settings and other keys are
 * passed on. It and `tokenizer` may be NULL. */
bool language_files_write(const Folder *folder, const char *source, const Job *job,
                          const Tokenizer *tokenizer, Error *err);

/* The tokens that end generation: the folder's eos_token_id, and the tokenizer's end token. */
bool language_files_read_stops(Tokens *stops, Arena *arena, const char *folder,
                               const Tokenizer *tokenizer, Error *err);
