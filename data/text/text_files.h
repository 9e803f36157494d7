/* What is made of text files, through the cache: the held-out part, a tokenizer, and a corpus. */
#pragma once

#include "data/dataset.h"
#include "data/text/corpus.h"
#include "data/text/tokenize.h"

typedef struct TextSource {
    const DataSettings *settings;
    const DataRequest *request;
    Arena *arena; /* outlives what is made */
    TextFiles files;
    uint64_t content;  /* from text_files_hash */
    uint64_t held_key; /* of all that decides `files.held`; 0 without */
} TextSource;

bool text_files_hash(TextSource *source, Error *err);

/* Sets `files.held`, by the percentage in data.valid. */
bool text_files_hold_out(TextSource *source, Error *err);

bool text_files_learn(Tokenizer **tokenizer, const TextSource *source, Error *err);

/* The corpus has both parts, whose sizes `trailer` gives. Under `split: lines`, samples have at
 * most `piece` of the text's tokens. The corpus is to be closed even if this fails. */
bool text_files_tokenize(Corpus *corpus, Trailer *trailer, const TextSource *source,
                         const Tokenizer *tokenizer, int64_t piece, Error *err);

/* Says how the text was split, and what was skipped. */
void text_files_note(Notes *notes, const TextSource *source, const Trailer *trailer, Split split);

/* Tells the request that `work` begins on the files. */
void text_files_report(const TextSource *source, const char *work);
