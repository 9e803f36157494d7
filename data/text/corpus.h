/* The tokens of one Source as one sequence, and the samples that it is cut into. */
#pragma once

#include "data/commons.h"

/* The synthetic tokens' stand-ins for special ones, in RoBERTa's order. The mask is the last id. */
enum { SYNTHETIC_BEGIN, SYNTHETIC_PAD, SYNTHETIC_END, SYNTHETIC_FIRST_PLAIN = 4 };

/* The tokens that one file holds. */
typedef struct Segment {
    const char *path;
    MappedFile file;
    int64_t offset; /* of the first id, in bytes */
    int width;      /* of an id: 2 or 4 bytes */
    Range tokens;   /* in the corpus */
} Segment;

/* What a pass over all tokens finds. */
typedef struct Survey {
    uint64_t fingerprint;
    int64_t largest_id;
    int64_t sampled_tokens; /* the sum over the samples */
} Survey;

typedef struct Corpus {
    Segment *segments;
    int segment_count;
    int64_t synthetic_vocabulary; /* without segments, ids are drawn below this */
    int64_t tokens;
    int64_t samples;
    const Range *pieces; /* each sample's tokens, in the first segment's file; NULL for blocks */
    int64_t block;       /* the tokens of each block but the last */
    int64_t most_cut;    /* a synthetic block loses up to this many, at random */
    Survey survey;
} Corpus;

void corpus_read(int32_t *ids, const Corpus *corpus, Range tokens);

/* Needs the survey. */
Range corpus_sample(const Corpus *corpus, int64_t index);

/* Cuts a corpus that has no pieces into blocks, which leave out its last `spare` tokens, and makes
 * the survey. */
bool corpus_survey(Corpus *corpus, int64_t block, int64_t spare, const Commons *commons,
                   Error *err);

/* Refuses the first id that is not below `limit`, naming its file and place. */
bool corpus_check_ids(const Corpus *corpus, int64_t limit, Error *err);

void corpus_close(Corpus *corpus);
