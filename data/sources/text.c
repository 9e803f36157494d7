/* Text files and JSON Lines. The held-out part, a trained tokenizer and the tokens are each made
 * once, and kept in the cache. */
#include "base/os/system.h"
#include "data/cache.h"
#include "data/dataset_private.h"
#include "data/mapping.h"
#include "data/text/tokenize.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* Rises whenever the same text and settings would give another file. */
enum { CACHE_VERSION = 2 };

typedef struct TokenizeJob {
    const CorpusFiles *source;
    Tokenizing tokenizing;
} TokenizeJob;

static bool hash_content(void *subject, Error *err)
{
    CorpusFiles *source = subject;
    const TextFiles *files = &source->files;
    uint64_t *hash = &source->content;
    *hash = files->field ? XXH3_64bits(files->field, strlen(files->field)) : 0;
    for (int i = 0; i < files->count; i++)
        if (!mapping_hash_file(hash, files->paths[i], err))
            return false;
    return true;
}

static bool hash_files(CorpusFiles *source, Error *err)
{
    for (int i = 0; i < source->files.count; i++)
        data_files_add(source->request->files, source->files.paths[i]);
    return host_shared_compute(&source->content, sizeof source->content,
                               source->request->host_shared, hash_content, source, err);
}

/* Otherwise the cache would keep the new text under the name of the old. */
static bool check_unchanged(const CorpusFiles *source, Error *err)
{
    CorpusFiles now = *source;
    return hash_content(&now, err) &&
           (now.content == source->content ||
            refuse(err, "the text changed while it was read; start again once it is complete"));
}

static uint64_t key_of(const CorpusFiles *source, uint64_t first, uint64_t second, uint64_t third)
{
    uint64_t facts[] = {CACHE_VERSION, source->content, source->held_key, first, second, third};
    return XXH3_64bits(facts, sizeof facts);
}

static bool make_held_text(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    const CorpusFiles *source = subject;
    const DataSettings *settings = source->dataset->settings;
    text_report(source, "splitting");
    HeldText held;
    if (!held_text_choose(&held, &source->files, settings->valid.percent, settings->split_seed,
                          err))
        return false;
    return fwrite(&held, sizeof held, 1, file) == 1 && check_unchanged(source, err);
}

/* Sets `files.held`, by the percentage in data.valid. */
static bool hold_out(CorpusFiles *source, Error *err)
{
    const DataSettings *settings = source->dataset->settings;
    bool is_stream = source->files.is_plain_stream;
    uint64_t percent = XXH3_64bits(&settings->valid.percent, sizeof settings->valid.percent);
    source->held_key = key_of(source, percent, is_stream, is_stream ? 0 : settings->split_seed);
    CachedFile cached = {settings->cache.text, source->held_key, "split", make_held_text, source};
    const char *path;
    ScopedFile file = {0};
    if (!cache_obtain(&path, &cached, source->request->host_shared, &source->dataset->arena, err) ||
        !file_map(&file, path, err))
        return false;
    source->files.held = arena_copy(&source->dataset->arena, file.bytes, file.size);
    return true;
}

static bool make_tokenizer(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    const CorpusFiles *source = subject;
    const TextRequest *request = &source->request->text;
    text_report(source, "training a tokenizer on");
    Tokenizer *tokenizer;
    if (!tokenizer_train(&tokenizer, &source->files, request->vocabulary, request->style,
                         system_cores(), err))
        return false;
    Bytes json = tokenizer_json(tokenizer);
    bool written = fwrite(json.data, json.size, 1, file) == 1;
    tokenizer_free(tokenizer);
    return written && check_unchanged(source, err);
}

static bool open_tokenizer(Dataset *dataset, const char *path, const char *name, Error *err)
{
    if (!text_open_tokenizer(dataset, path, name, err))
        return false;
    return dataset->text.vocabulary.specials.end != NO_TOKEN ||
           refuse(err,
                  "%s has no token that ends a text, <|endoftext|> or </s>; use a tokenizer like "
                  "GPT-2's, or train one",
                  name);
}

static bool train_tokenizer(CorpusFiles *source, Error *err)
{
    const DataRequest *request = source->request;
    CachedFile cached = {source->dataset->settings->cache.text,
                         key_of(source, request->text.vocabulary, request->text.style, 0),
                         FILE_TOKENIZER, make_tokenizer, source};
    const char *path;
    return cache_obtain(&path, &cached, request->host_shared, &source->dataset->arena, err) &&
           open_tokenizer(source->dataset, path, "the trained tokenizer", err);
}

static bool make_tokens(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    const TokenizeJob *job = subject;
    text_report(job->source, "tokenizing");
    return tokenize_write(file, spares, &job->tokenizing, err) && check_unchanged(job->source, err);
}

/* The corpus has both the kept and the held-out part, whose sizes `trailer` gives. */
static bool tokenize(Corpus *corpus, Trailer *trailer, const CorpusFiles *source, Error *err)
{
    const Tokenizer *tokenizer = source->dataset->text.vocabulary.tokenizer;
    bool by_lines = source->dataset->settings->split == TEXT_BY_LINES;
    /* Unless each sample is wrapped when it is packed, the corpus has each text's special tokens.
     */
    bool has_specials = !style_wraps_text(source->request->text.style);
    Tokenizing tokenizing = {
        .files = &source->files,
        .tokenizer = tokenizer,
        .piece = by_lines ? text_longest_piece(source->dataset) : 0,
        .ends_lines = by_lines && has_specials,
        .prefix = has_specials ? tokenizer_template(tokenizer).before : NO_TOKEN,
        .threads = system_cores(),
    };
    const int32_t specials[] = {tokenizing.prefix, tokenizing.ends_lines};
    CachedFile cached = {source->dataset->settings->cache.text,
                         key_of(source, tokenizer_fingerprint(tokenizer), tokenizing.piece,
                                XXH3_64bits(specials, sizeof specials)),
                         "tokens", make_tokens, &(TokenizeJob){source, tokenizing}};
    const char *path;
    return cache_obtain(&path, &cached, source->request->host_shared, &source->dataset->arena,
                        err) &&
           tokenize_map(corpus, trailer, path, source->request->files, err);
}

/* Says how the text was split, and what was skipped. */
static void add_notes(const CorpusFiles *source, const Trailer *trailer)
{
    Notes *notes = source->request->notes;
    const TextFiles *files = &source->files;
    if (trailer->skipped_records)
        notes_add(notes, "ignored", "%" PRId64 " %s with no text in data.%s",
                  trailer->skipped_records, trailer->skipped_records == 1 ? "record" : "records",
                  split_names[source->split]);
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

static bool open_split(CorpusFiles *source, Error *err)
{
    Dataset *dataset = source->dataset;
    const DataSettings *settings = dataset->settings;
    Text *text = &dataset->text;
    source->files.field = settings->field;
    source->files.is_plain_stream = settings->split == TEXT_AS_STREAM && !settings->field;
    if (!hash_files(source, err))
        return false;
    if (source->holds_out && !hold_out(source, err))
        return false;
    if (!text->vocabulary.tokenizer && !train_tokenizer(source, err))
        return false;

    Corpus *corpus = &text->stored[source->split], *valid = &text->stored[SPLIT_VALID];
    Trailer trailer;
    if (!tokenize(corpus, &trailer, source, err))
        return false;
    PartSize kept = trailer.parts[PART_KEPT], held = trailer.parts[PART_HELD];
    if (kept.lines + held.lines == 0)
        return refuse(err, "%s%s has no text", source->files.paths[0],
                      source->files.count > 1 ? ", like the other files," : "");
    add_notes(source, &trailer);
    if (source->holds_out) {
        uint64_t seed = source->files.is_plain_stream ? 0 : settings->split_seed;
        uint64_t facts[] = {source->content, seed, held.lines, held.bytes};
        dataset->info.holdout_fingerprint = XXH3_64bits(facts, sizeof facts);
        corpus_split_off(valid, corpus, held.tokens, held.pieces);
        if (!text_scan(valid, source, NULL, err))
            return false;
        valid->stats.text_bytes = held.bytes;
    }
    if (!text_scan(corpus, source, NULL, err))
        return false;
    corpus->stats.text_bytes = kept.bytes;
    return true;
}

static bool open_text(Dataset *dataset, const DataRequest *request, Error *err)
{
    dataset->info.format.text.is_ragged = dataset->settings->split == TEXT_BY_LINES;
    const char *path = request->text.tokenizer;
    if (path && !open_tokenizer(dataset, path, path, err))
        return data_fail_at(dataset->settings, "tokenizer", err);
    return text_open_files(dataset, request, open_split, err);
}

const Source text_source = {"text", &token_modality, .open_tokens = open_text,
                            .can_train_tokenizer = true};
