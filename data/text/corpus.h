/* The tokens of one split as one sequence, and the samples that it is cut into. */
#pragma once

#include "data/data_files.h"
#include "data/host_shared.h"
#include "data/tokenizer/tokenizer.h"

/* The synthetic tokens' stand-ins for special ones, in RoBERTa's order. The mask is the last id. */
enum { SYNTHETIC_BEGIN, SYNTHETIC_PAD, SYNTHETIC_END, SYNTHETIC_FIRST_PLAIN = 4 };

/* The tokens that one file holds. */
typedef struct Segment {
    const char *path;
    const DataFile *source;
    MappedFile file;
    int64_t offset; /* of the first id, in bytes */
    int width;      /* of an id: 1, 2, 4 or 8 bytes */
    Range tokens;   /* among those of all segments */
} Segment;

/* What a pass over all tokens finds. */
typedef struct CorpusStats {
    uint64_t fingerprint;
    int64_t largest_id;
    int64_t sampled_tokens; /* the sum over the samples */
    int64_t text_bytes;     /* that the tokens stand for; 0 where that is unknown */
} CorpusStats;

typedef struct Corpus {
    Segment *segments;
    int segment_count;
    bool borrows_segments;        /* from the corpus that it was split off */
    int64_t first;                /* the place of its first token in the segments */
    int64_t synthetic_vocabulary; /* without segments, ids are drawn below this */
    int64_t tokens;
    int64_t samples;
    const Range *pieces; /* each sample's tokens, in the first segment's file; NULL for blocks */
    int64_t block;       /* the tokens of each block but the last */
    int64_t most_cut;    /* a synthetic block loses up to this many, at random */
    CorpusStats stats;
} Corpus;

/* Moves the last tokens, and the pieces that are theirs, to `tail`, before either is scanned. */
void corpus_split_off(Corpus *tail, Corpus *corpus, int64_t tokens, int64_t pieces);

void corpus_read(int32_t *ids, const Corpus *corpus, Range tokens);

/* Needs the stats. */
Range corpus_sample(const Corpus *corpus, int64_t index);

/* Cuts a corpus that has no pieces into blocks, which leave out its last `spare` tokens, and makes
 * the stats. With a tokenizer, that counts the bytes of the tokens that are not special. */
bool corpus_scan(Corpus *corpus, int64_t block, int64_t spare, const Tokenizer *tokenizer,
                 const HostShared *host_shared, Error *err);

/* Refuses the first id that is not below `limit`, naming its file and place. */
bool corpus_check_ids(const Corpus *corpus, int64_t limit, Error *err);

void corpus_close(Corpus *corpus);
