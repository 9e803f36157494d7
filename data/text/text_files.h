/* What is made of text files, through the cache: a tokenizer, and a corpus. */
#pragma once

#include "data/dataset.h"
#include "data/text/corpus.h"

typedef struct TextSource {
    const DataSettings *settings;
    const DataRequest *request;
    Arena *arena; /* outlives what is made */
    TextFiles files;
    uint64_t content; /* from text_files_hash */
} TextSource;

bool text_files_hash(TextSource *source, Error *err);

bool text_files_learn(Tokenizer **tokenizer, const TextSource *source, Error *err);

/* Under `split: lines`, samples have at most `piece` of the text's tokens. The corpus is to be
 * closed even if this fails. */
bool text_files_tokenize(Corpus *corpus, const TextSource *source, const Tokenizer *tokenizer,
                         int64_t piece, Error *err);

/* Tells the request that `work` begins on the files. */
void text_files_report(const TextSource *source, const char *work);
