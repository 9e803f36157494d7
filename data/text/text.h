/* The samples of a Dataset whose format is one of text. */
#pragma once

#include "data/loader.h"
#include "data/shuffle.h"
#include "data/text/corpus.h"
#include "data/text/masking.h"

/* A split's samples: those of a corpus; or, if `order` has a count, those from `first` on in it. */
typedef struct TextView {
    const Corpus *corpus;
    Shuffle order;
    int64_t first;
} TextView;

typedef struct Text {
    const DataSettings *settings;
    const DatasetInfo *info;
    Vocabulary vocabulary;
    Corpus stored[SPLIT_COUNT]; /* empty for a split with no source of its own */
    TextView views[SPLIT_COUNT];
    Arena arena;
} Text;

/* Fills `info`, which outlives the text. A zeroed text, or one that failed to open, may
 * be closed. */
bool text_open(Text *text, DatasetInfo *info, const DataSettings *settings,
               const DataRequest *request, Error *err);
void text_close(Text *text);

/* Refuses an id that a model with so many lacks. */
bool text_check_ids(const Text *text, int64_t ids, Error *err);

/* As shard_fill. */
void text_fill(void *batch, const Text *text, const LoaderPlan *plan, int64_t step, int64_t shard);
