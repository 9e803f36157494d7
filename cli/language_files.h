/* What transformers needs beside a language model's weights. A run folder has them as an export
 * does, so that either can be another run's model.weights. */
#pragma once

#include "cli/folder.h"
#include "data/tokenizer/tokenizer.h"
#include "model/settings.h"

#define FILE_TOKENIZER_CONFIG "tokenizer_config.json"

/* `tokenizer` may be NULL. */
bool language_files_write(const Folder *folder, const ModelSettings *model,
                          const Tokenizer *tokenizer, Error *err);
