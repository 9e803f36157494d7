/* The token files of nanoGPT, which are bare ids, and of llm.c, which have a header. */
#pragma once

#include "data/text/text_files.h"

/* Maps the files as one sequence. The corpus is to be closed even if this fails. */
bool token_files_open(Corpus *corpus, const TextSource *source, Error *err);

/* From ids of `width` bytes. One that 32 bits cannot hold becomes an id that no vocabulary has. */
void token_ids_convert(int32_t *ids, const void *stored, int width, int64_t count);
