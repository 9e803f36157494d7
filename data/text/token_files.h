/* The token files of nanoGPT, which are bare 16-bit ids, and of llm.c, which have a header. */
#pragma once

#include "base/arena.h"
#include "data/text/corpus.h"
#include "data/text/lines.h"

/* Maps the files as one sequence. The corpus is to be closed even if this fails. */
bool token_files_open(Corpus *corpus, const TextFiles *files, Arena *arena, Error *err);
