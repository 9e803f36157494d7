#include "data/text/text_files.h"

#include "base/system.h"
#include "data/text/cache.h"
#include "data/text/mapping.h"
#include "data/text/tokenize.h"

#include <string.h>
#include <xxhash.h>

/* Rises whenever the same text and settings would give another file. */
enum { CACHE_VERSION = 1 };

typedef struct Making {
    const TextSource *source;
    Tokenizing tokenizing;
} Making;

void text_files_report(const TextSource *source, const char *work)
{
    const TextFiles *files = &source->files;
    if (!source->request->report_work)
        return;
    const char *others =
        files->count > 1 ? arena_format(source->arena, " and %d more", files->count - 1) : "";
    source->request->report_work(
        arena_format(source->arena, "%s %s%s", work, files->paths[0], others));
}

static bool hash_content(uint64_t *hash, void *subject, Error *err)
{
    const TextFiles *files = subject;
    *hash = files->field ? XXH3_64bits(files->field, strlen(files->field)) : 0;
    for (int i = 0; i < files->count; i++)
        if (!mapping_hash_file(hash, files->paths[i], err))
            return false;
    return true;
}

bool text_files_hash(TextSource *source, Error *err)
{
    return commons_obtain_hash(&source->content, source->request->commons, hash_content,
                               &source->files, err);
}

/* Otherwise the cache would keep the new text under the name of the old. */
static bool check_unchanged(const TextSource *source, Error *err)
{
    uint64_t content;
    TextFiles files = source->files;
    return hash_content(&content, &files, err) &&
           (content == source->content ||
            refuse(err, "the text changed while it was read; start again once it is complete"));
}

static uint64_t key_of(const TextSource *source, uint64_t first, uint64_t second, uint64_t third)
{
    uint64_t facts[] = {CACHE_VERSION, source->content, first, second, third};
    return XXH3_64bits(facts, sizeof facts);
}

static bool make_tokenizer(FILE *file, FILE *spare, void *subject, Error *err)
{
    (void)spare;
    const TextSource *source = ((const Making *)subject)->source;
    const TextRequest *request = &source->request->text;
    text_files_report(source, "training a tokenizer on");
    Tokenizer *tokenizer;
    if (!tokenizer_train(&tokenizer, &source->files, request->vocabulary, request->objective,
                         system_cores(), err))
        return false;
    Bytes json = tokenizer_json(tokenizer);
    bool written = fwrite(json.data, json.size, 1, file) == 1;
    tokenizer_free(tokenizer);
    return written && check_unchanged(source, err);
}

bool text_files_learn(Tokenizer **tokenizer, const TextSource *source, Error *err)
{
    const DataRequest *request = source->request;
    CachedFile cached = {source->settings->cache.text,
                         key_of(source, request->text.vocabulary, request->text.objective, 0),
                         FILE_TOKENIZER, make_tokenizer, &(Making){.source = source}};
    const char *path;
    return cache_obtain(&path, &cached, request->commons, source->arena, err) &&
           tokenizer_open(tokenizer, path, err);
}

static bool make_tokens(FILE *file, FILE *spare, void *subject, Error *err)
{
    const Making *making = subject;
    text_files_report(making->source, "tokenizing");
    return tokenize_write(file, spare, &making->tokenizing, err) &&
           check_unchanged(making->source, err);
}

static bool map_tokens(Corpus *corpus, const char *path, Arena *arena, Error *err)
{
    Segment *segment = corpus->segments = ARENA_NEW(arena, Segment, 1);
    corpus->segment_count = 1;
    if (!file_map(&segment->file, path, err))
        return false;
    const Trailer *trailer = (const Trailer *)(segment->file.bytes + segment->file.size) - 1;
    segment->path = path;
    segment->width = (int)trailer->width;
    corpus->tokens = segment->tokens.count = trailer->tokens;
    corpus->samples = trailer->pieces;
    corpus->pieces = trailer->pieces ? (const Range *)trailer - trailer->pieces : NULL;
    return true;
}

bool text_files_tokenize(Corpus *corpus, const TextSource *source, const Tokenizer *tokenizer,
                         int64_t piece, Error *err)
{
    bool by_lines = source->settings->split == TEXT_BY_LINES;
    Tokenizing tokenizing = {
        .files = &source->files,
        .tokenizer = tokenizer,
        .piece = by_lines ? piece : 0,
        .ends_lines = by_lines && source->request->text.objective == OBJECTIVE_CAUSAL,
        .threads = system_cores(),
    };
    CachedFile cached = {
        source->settings->cache.text,
        key_of(source, tokenizer_fingerprint(tokenizer), tokenizing.piece, tokenizing.ends_lines),
        "tokens", make_tokens, &(Making){source, tokenizing}};
    const char *path;
    return cache_obtain(&path, &cached, source->request->commons, source->arena, err) &&
           map_tokens(corpus, path, source->arena, err);
}
