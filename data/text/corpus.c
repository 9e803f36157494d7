#include "data/text/corpus.h"

#include "base/random.h"
#include "data/mapping.h"
#include "data/read_guard.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Synthetic tokens are the same in every run. The images have the streams before this one. */
enum { SYNTHETIC_SEED = 0, STREAM_TOKENS = 2, STREAM_LENGTHS };

/* The tokens, or pieces, that a pass over all of them takes at a time. */
enum { STRIDE = 1 << 15 };

static void draw(int32_t *ids, int64_t vocabulary, Range tokens)
{
    uint32_t plain_ids = vocabulary - SYNTHETIC_FIRST_PLAIN - 1;
    RandomWords drawn = {0};
    for (int64_t i = 0; i < tokens.count; i++) {
        uint64_t at = tokens.first + i;
        if (i == 0 || at % 4 == 0)
            drawn = random_words(SYNTHETIC_SEED, random_stream(PURPOSE_SYNTHETIC, STREAM_TOKENS), 0,
                                 at / 4 >> 32, (uint32_t)(at / 4));
        ids[i] = SYNTHETIC_FIRST_PLAIN + (int32_t)random_below(drawn.word[at % 4], plain_ids);
    }
}

/* The last segment that starts at or before the token, so that empty ones are skipped. */
static const Segment *segment_of(const Corpus *corpus, int64_t token)
{
    int low = 0;
    for (int high = corpus->segment_count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (corpus->segments[middle].tokens.first <= token)
            low = middle;
        else
            high = middle;
    }
    return &corpus->segments[low];
}

/* From ids of `width` bytes. One that 32 bits cannot hold becomes an id that no vocabulary has. */
static void convert_ids(int32_t *ids, const void *stored, int width, int64_t count)
{
    const uint8_t *bytes = stored;
    const uint16_t *shorts = stored;
    const uint64_t *longs = stored;
    if (width == sizeof *ids) {
        memcpy(ids, stored, count * sizeof *ids);
    } else if (width == sizeof *shorts) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            ids[i] = shorts[i];
    } else if (width == sizeof *bytes) {
        for (int64_t i = 0; i < count; i++)
            ids[i] = bytes[i];
    } else {
        for (int64_t i = 0; i < count; i++)
            ids[i] = (int32_t)(longs[i] < UINT32_MAX ? longs[i] : UINT32_MAX);
    }
}

/* With `once`, the pages are given back. */
static void read_segments(int32_t *ids, const Corpus *corpus, Range tokens, bool once)
{
    tokens.first += corpus->first;
    for (int64_t done = 0; done < tokens.count;) {
        const Segment *segment = segment_of(corpus, tokens.first + done);
        int64_t skipped = tokens.first + done - segment->tokens.first;
        int64_t count = smaller(tokens.count - done, segment->tokens.count - skipped);
        Range bytes = {segment->offset + skipped * segment->width, count * segment->width};
        const void *stored = segment->file.bytes + bytes.first;
        read_guard_note(segment->source);
        convert_ids(ids + done, stored, segment->width, count);
        if (once)
            mapping_forget(&segment->file, bytes);
        done += count;
    }
}

void corpus_split_off(Corpus *tail, Corpus *corpus, int64_t tokens, int64_t pieces)
{
    corpus->tokens -= tokens;
    corpus->samples -= pieces;
    *tail = (Corpus){.segments = corpus->segments,
                     .segment_count = corpus->segment_count,
                     .borrows_segments = true,
                     .first = corpus->first + corpus->tokens,
                     .tokens = tokens,
                     .samples = pieces,
                     .pieces = corpus->pieces ? corpus->pieces + corpus->samples : NULL};
}

void corpus_read(int32_t *ids, const Corpus *corpus, Range tokens)
{
    if (corpus->segment_count)
        read_segments(ids, corpus, tokens, false);
    else
        draw(ids, corpus->synthetic_vocabulary, tokens);
}

Range corpus_sample(const Corpus *corpus, int64_t index)
{
    if (corpus->pieces)
        return corpus->pieces[index];
    int64_t first = index * corpus->block;
    int64_t count = smaller(corpus->block, corpus->stats.sampled_tokens - first);
    if (corpus->most_cut) {
        uint32_t stream = random_stream(PURPOSE_SYNTHETIC, STREAM_LENGTHS);
        count -= random_below(random_words(SYNTHETIC_SEED, stream, 0, index, 0).word[0],
                              corpus->most_cut + 1);
    }
    return (Range){first, count};
}

typedef struct ScanJob {
    Corpus *corpus;
    const Tokenizer *tokenizer; /* may be NULL */
} ScanJob;

/* The bytes of text that each id stands for. From malloc; NULL if there is no memory. */
static int32_t *token_sizes_new(const Tokenizer *tokenizer)
{
    int32_t *sizes = calloc(tokenizer_size(tokenizer), sizeof *sizes);
    for (int32_t id = 0; sizes && id < tokenizer_size(tokenizer); id++)
        if (!tokenizer_is_special(tokenizer, id))
            sizes[id] = (int32_t)tokenizer_token(tokenizer, id).size;
    return sizes;
}

static int64_t sum_sizes(const int32_t *sizes, const int32_t *ids, int64_t count)
{
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += sizes[ids[i]];
    return sum;
}

/* Ids are hashed widened and across files, so that how they are stored has no effect. */
static bool scan_ids(CorpusStats *stats, const Corpus *corpus, const Tokenizer *tokenizer,
                     Error *err)
{
    int32_t *sizes = tokenizer ? token_sizes_new(tokenizer) : NULL;
    if (tokenizer && !sizes)
        return fail_memory(err, "no memory to scan the tokens");
    uint32_t largest = 0;
    int32_t ids[STRIDE];
    for (int64_t first = 0; first < corpus->tokens; first += STRIDE) {
        int64_t count = smaller(STRIDE, corpus->tokens - first);
        read_segments(ids, corpus, (Range){first, count}, true);
        stats->fingerprint = XXH3_64bits_withSeed(ids, count * sizeof *ids, stats->fingerprint);
#pragma omp simd reduction(max : largest)
        for (int64_t i = 0; i < count; i++)
            largest = (uint32_t)ids[i] > largest ? (uint32_t)ids[i] : largest;
        /* The caller refuses an id that the tokenizer lacks. */
        if (sizes && largest < (uint32_t)tokenizer_size(tokenizer))
            stats->text_bytes += sum_sizes(sizes, ids, count);
    }
    stats->largest_id = largest;
    free(sizes);
    return true;
}

static void scan_pieces(CorpusStats *stats, const Corpus *corpus)
{
    const MappedFile *file = &corpus->segments->file;
    for (int64_t first = 0; first < corpus->samples; first += STRIDE) {
        const Range *pieces = corpus->pieces + first;
        int64_t count = smaller(STRIDE, corpus->samples - first);
        Range bytes = {(const uint8_t *)pieces - file->bytes, count * (int64_t)sizeof *pieces};
        stats->fingerprint = XXH3_64bits_withSeed(pieces, bytes.count, stats->fingerprint);
        for (int64_t i = 0; i < count; i++)
            stats->sampled_tokens += pieces[i].count;
        mapping_forget(file, bytes);
    }
}

static bool compute_stats(void *subject, Error *err)
{
    const ScanJob *job = subject;
    Corpus *corpus = job->corpus;
    CorpusStats *stats = &corpus->stats;
    if (!corpus->segment_count)
        stats->fingerprint = stats->largest_id = corpus->synthetic_vocabulary - 1;
    else if (!scan_ids(stats, corpus, job->tokenizer, err))
        return false;
    if (corpus->pieces)
        scan_pieces(stats, corpus);
    return true;
}

bool corpus_scan(Corpus *corpus, int64_t block, int64_t spare, const Tokenizer *tokenizer,
                 const HostShared *host_shared, Error *err)
{
    bool obtained = host_shared_compute(&corpus->stats, sizeof corpus->stats, host_shared,
                                        compute_stats, &(ScanJob){corpus, tokenizer}, err);
    if (!corpus->pieces) {
        corpus->block = block;
        corpus->stats.sampled_tokens = larger(corpus->tokens - spare, 0);
        corpus->samples = divide_up(corpus->stats.sampled_tokens, block);
    }
    return obtained;
}

bool corpus_check_ids(const Corpus *corpus, int64_t limit, Error *err)
{
    int32_t ids[STRIDE] = {0};
    bool has_one = corpus->stats.largest_id >= limit;
    for (int64_t first = 0; has_one && first < corpus->tokens; first += STRIDE) {
        int64_t count = smaller(STRIDE, corpus->tokens - first);
        read_segments(ids, corpus, (Range){first, count}, true);
        for (int64_t i = 0; i < count; i++) {
            if ((uint32_t)ids[i] < limit)
                continue;
            int64_t place = corpus->first + first + i;
            const Segment *segment = segment_of(corpus, place);
            return refuse(err, "%s: token %" PRId64 " has the id %u", segment->path,
                          place - segment->tokens.first, (uint32_t)ids[i]);
        }
    }
    return true;
}

void corpus_close(Corpus *corpus)
{
    for (int i = 0; !corpus->borrows_segments && i < corpus->segment_count; i++)
        file_unmap(&corpus->segments[i].file);
}
