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
    Corpus stored[SPLIT_COUNT]; /* empty for a split that is absent, or a part of synthetic data */
    TextView views[SPLIT_COUNT];
    Arena arena;
    uint64_t holdout_fingerprint; /* of files; the same for any sequence_length */
} Text;

static inline bool text_is_masked(const Text *text)
{
    return text->info->format.text.objective == OBJECTIVE_MASKED;
}

/* A masked sample gains `begin` and `end`. */
static inline int64_t text_added_tokens(const Text *text)
{
    return text_is_masked(text) ? 2 : 0;
}

/* The last token of a causal stream is only a target. */
static inline int64_t text_spare_tokens(const Text *text)
{
    return text_is_masked(text) ? 0 : 1;
}

static inline int64_t text_longest_piece(const Text *text)
{
    return text->settings->sequence_length - text_added_tokens(text);
}

/* Puts the place of a key of `data` before the message, and returns false. */
static inline bool text_locate(const Text *text, const char *key, Error *err)
{
    settings_locate(err, &text->settings->origin, key);
    return false;
}

/* Fills `info`, which outlives the text. A zeroed text, or one that failed to open, may
 * be closed. */
bool text_open(Text *text, DatasetInfo *info, const DataSettings *settings,
               const DataRequest *request, Error *err);
void text_close(Text *text);

/* Refuses an id that a model with so many lacks. */
bool text_check_ids(const Text *text, int64_t ids, Error *err);

/* As micro_batch_fill. */
void text_fill(void *batch, const Text *text, const LoaderPlan *plan, int64_t step,
               int64_t micro_batch);
