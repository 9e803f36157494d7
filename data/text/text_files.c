#include "data/text/text_files.h"

#include "base/os/system.h"
#include "data/text/cache.h"
#include "data/text/listing.h"
#include "data/text/mapping.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* Rises whenever the same text and settings would give another file. */
enum { CACHE_VERSION = 2 };

typedef struct Making {
    const TextSource *source;
    Tokenizing tokenizing;
} Making;

void text_files_report(const TextSource *source, const char *work)
{
    const TextFiles *files = &source->files;
    if (!source->request->report_work)
        return;
    const char *names = path_count_text(source->arena, (PathCount){files->paths[0], files->count});
    source->request->report_work(arena_format(source->arena, "%s %s", work, names));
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
    for (int i = 0; i < source->files.count; i++)
        data_files_add(source->request->files, source->files.paths[i]);
    return host_shared_obtain_hash(&source->content, source->request->host_shared, hash_content,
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
    uint64_t facts[] = {CACHE_VERSION, source->content, source->held_key, first, second, third};
    return XXH3_64bits(facts, sizeof facts);
}

static bool make_held_text(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    const TextSource *source = subject;
    const DataSettings *settings = source->settings;
    text_files_report(source, "splitting");
    HeldText held;
    if (!held_text_choose(&held, &source->files, settings->valid.percent, settings->split_seed,
                          err))
        return false;
    return fwrite(&held, sizeof held, 1, file) == 1 && check_unchanged(source, err);
}

bool text_files_hold_out(TextSource *source, Error *err)
{
    const DataSettings *settings = source->settings;
    bool is_stream = source->files.is_plain_stream;
    uint64_t percent = XXH3_64bits(&settings->valid.percent, sizeof settings->valid.percent);
    source->held_key = key_of(source, percent, is_stream, is_stream ? 0 : settings->split_seed);
    CachedFile cached = {settings->cache.text, source->held_key, "split", make_held_text, source};
    const char *path;
    MappedFile file;
    if (!cache_obtain(&path, &cached, source->request->host_shared, source->arena, err) ||
        !file_map(&file, path, err))
        return false;
    source->files.held = arena_copy(source->arena, file.bytes, file.size);
    file_unmap(&file);
    return true;
}

static bool make_tokenizer(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    const TextSource *source = ((const Making *)subject)->source;
    const TextRequest *request = &source->request->text;
    text_files_report(source, "training a tokenizer on");
    Tokenizer *tokenizer;
    if (!tokenizer_train(&tokenizer, &source->files, request->vocabulary,
                         source->request->targets->tokenizer, system_cores(), err))
        return false;
    Bytes json = tokenizer_json(tokenizer);
    bool written = fwrite(json.data, json.size, 1, file) == 1;
    tokenizer_free(tokenizer);
    return written && check_unchanged(source, err);
}

bool text_files_learn(Tokenizer **tokenizer, const TextSource *source, Error *err)
{
    const DataRequest *request = source->request;
    CachedFile cached = {
        source->settings->cache.text,
        key_of(source, request->text.vocabulary, request->targets->tokenizer->id, 0),
        FILE_TOKENIZER, make_tokenizer, &(Making){.source = source}};
    const char *path;
    return cache_obtain(&path, &cached, request->host_shared, source->arena, err) &&
           tokenizer_open(tokenizer, path, err);
}

static bool make_tokens(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    const Making *making = subject;
    text_files_report(making->source, "tokenizing");
    return tokenize_write(file, spares, &making->tokenizing, err) &&
           check_unchanged(making->source, err);
}

static bool map_tokens(Corpus *corpus, Trailer *trailer, const char *path, const TextSource *source,
                       Error *err)
{
    Segment *segment = corpus->segments = ARENA_NEW(source->arena, Segment, 1);
    corpus->segment_count = 1;
    segment->source = data_files_add_cache(source->request->files, path);
    if (!file_map(&segment->file, path, err))
        return false;
    const Trailer *stored = (const Trailer *)(segment->file.bytes + segment->file.size) - 1;
    *trailer = *stored;
    PartSize kept = trailer->parts[PART_KEPT], held = trailer->parts[PART_HELD];
    segment->path = path;
    segment->width = (int)trailer->width;
    corpus->tokens = segment->tokens.count = kept.tokens + held.tokens;
    corpus->samples = kept.pieces + held.pieces;
    corpus->pieces = corpus->samples ? (const Range *)stored - corpus->samples : NULL;
    return true;
}

bool text_files_tokenize(Corpus *corpus, Trailer *trailer, const TextSource *source,
                         const Tokenizer *tokenizer, int64_t piece, Error *err)
{
    bool by_lines = source->settings->split == TEXT_BY_LINES;
    bool is_causal = source->request->targets->objective == OBJECTIVE_CAUSAL;
    Tokenizing tokenizing = {
        .files = &source->files,
        .tokenizer = tokenizer,
        .piece = by_lines ? piece : 0,
        .ends_lines = by_lines && is_causal,
        .prefix = is_causal ? tokenizer_frame(tokenizer).before : NO_TOKEN,
        .threads = system_cores(),
    };
    const int32_t framing[] = {tokenizing.prefix, tokenizing.ends_lines};
    CachedFile cached = {source->settings->cache.text,
                         key_of(source, tokenizer_fingerprint(tokenizer), tokenizing.piece,
                                XXH3_64bits(framing, sizeof framing)),
                         "tokens", make_tokens, &(Making){source, tokenizing}};
    const char *path;
    return cache_obtain(&path, &cached, source->request->host_shared, source->arena, err) &&
           map_tokens(corpus, trailer, path, source, err);
}

void text_files_note(Notes *notes, const TextSource *source, const Trailer *trailer, Split split)
{
    const TextFiles *files = &source->files;
    if (trailer->skipped_records)
        notes_add(notes, "ignored", "%" PRId64 " %s with no text in data.%s",
                  trailer->skipped_records, trailer->skipped_records == 1 ? "record" : "records",
                  split_names[split]);
    if (!files->held)
        return;
    PartSize kept = trailer->parts[PART_KEPT], held = trailer->parts[PART_HELD];
    double percent = 100.0 * (double)held.bytes / (double)(kept.bytes + held.bytes);
    const char *unit = files->field ? "record" : "line";
    if (!files->held->is_tail)
        notes_add(notes, "split",
                  "%" PRId64 " of %" PRId64 " %ss (%.3g%% of the text) are held out whole, at "
                  "random; equal %ss stay together",
                  held.lines, kept.lines + held.lines, unit, percent, unit);
    else if (files->is_plain_stream)
        notes_add(notes, "split", "the last %.3g%% of the text is held out", percent);
    else
        notes_add(notes, "split",
                  "the last %.3g%% of the text is held out, as it has only one "
                  "distinct %s",
                  percent, unit);
}
