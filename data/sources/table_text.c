/* The texts of a table. A first pass reads the labels and hashes the texts. Only if the cache lacks
 * their tokens, or a tokenizer to be trained, is there another. */
#include "base/os/temporary.h"
#include "data/dataset_private.h"
#include "data/sources/table_tokenizer.h"
#include "data/table/rows.h"
#include "data/text/given_texts.h"
#include "data/text/tokenize.h"

#include <xxhash.h>

/* Rises whenever the same texts and settings would give another file. */
enum { CACHE_VERSION = 1 };

typedef struct TextPass {
    const Samples *samples;
    Texts columns;
    const bool *is_wanted; /* for each sample; NULL for all */
    TextSink sink;         /* zeroed on the first pass */
    uint64_t hash;
    int64_t empty;
} TextPass;

static bool visit_row(const InputRow *row, void *context, Error *err)
{
    TextPass *pass = context;
    for (int i = 0; i < row->names.count; i++) {
        Cell cell = row->cells[i];
        if (cell.kind != CELL_TEXT && cell.kind != CELL_MISSING)
            return refuse(
                err, "%s holds %s, and not text; name a column of strings in data.columns.text",
                word_quoted(row->names.values[i]).text,
                cell.kind == CELL_LIST ? "a list" : "bytes");
        Bytes text = cell.kind == CELL_TEXT ? cell.value : (Bytes){"", 0};
        pass->hash = XXH3_64bits_withSeed(text.data, text.size, pass->hash);
        pass->empty += text.size == 0;
        bool is_wanted = pass->sink.take && row->index < pass->samples->count &&
                         (!pass->is_wanted || pass->is_wanted[row->index]);
        if (is_wanted && !pass->sink.take(pass->sink.context, text, err))
            return false;
    }
    return true;
}

static bool open_rows(Samples *samples, const OpenArgs *args, Error *err)
{
    Texts columns = args->settings->columns.text;
    TextPass pass = {samples, .columns = columns};
    if (!rows_read(samples, args, (RowVisitor){columns, visit_row, .context = &pass}, err))
        return false;
    samples->shape = args->train ? args->train->shape : SHAPE(TYPE_I32, columns.count);
    samples->stats.fingerprint = pass.hash;
    if (pass.empty == samples->count * columns.count) {
        error_set(err, ERROR_INPUT, "%s has no text in %s; name the column that has it",
                  samples->inputs_from.name, word_quoted(columns.values[0]).text);
        return rows_fail(samples, err);
    }
    if (pass.empty)
        notes_add(args->request.notes, "empty", "%s in %s, which the model sees as such",
                  counted(pass.empty, "text").text, samples->inputs_from.name);
    return true;
}

static bool feed_rows(void *subject, TextSink sink, Error *err)
{
    TextPass pass = *(const TextPass *)subject;
    pass.sink = sink;
    if (!rows_revisit(pass.samples, (RowVisitor){pass.columns, visit_row, .context = &pass}, err))
        return false;
    /* Otherwise the cache would keep the new text under the name of the old. */
    return pass.hash == pass.samples->stats.fingerprint ||
           refuse(err, "%s changed while it was read; start again once it is complete",
                  pass.samples->inputs_from.name);
}

typedef struct TextWork {
    Dataset *dataset;
    const DataRequest *request;
    const Samples *samples;
    TextFeed feed;
} TextWork;

static bool open_tokenizer(Dataset *dataset, const char *path, const char *name, Error *err)
{
    Text *text = &dataset->text;
    if (!text_open_tokenizer(dataset, path, name, err))
        return false;
    return tokenizer_framing(&text->framing, text->vocabulary.tokenizer, text->texts, err) ||
           fail_within(err, "%s", name);
}

static bool feed_kept(const Dataset *dataset, const bool *is_kept, TextSink sink, Error *err)
{
    TextPass pass = {&dataset->stored[SPLIT_TRAIN], dataset->settings->columns.text,
                     .is_wanted = is_kept};
    return feed_rows(&pass, sink, err);
}

static bool make_tokens(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    const TextWork *work = subject;
    if (work->request->report_work && !work->request->is_unlabelled)
        work->request->report_work(
            arena_format(&work->dataset->arena, "tokenizing %s", work->samples->inputs_from.name));
    return tokenize_write_feed(file, spares, work->dataset->text.vocabulary.tokenizer, work->feed,
                               err);
}

/* The tokens of texts to be labelled are not kept: their file lasts as long as its mapping. */
static bool tokenize(Dataset *dataset, const DataRequest *request, Split split, TextFeed feed,
                     Error *err)
{
    const Samples *samples = &dataset->stored[split];
    const char *temporary = NULL;
    if (request->is_unlabelled && !temporary_folder_new(&temporary, &dataset->arena, err))
        return false;
    uint64_t facts[] = {CACHE_VERSION, samples->stats.fingerprint,
                        tokenizer_fingerprint(dataset->text.vocabulary.tokenizer)};
    CachedFile cached = {temporary ? temporary : dataset->settings->cache.text,
                         XXH3_64bits(facts, sizeof facts), "tokens", make_tokens,
                         &(TextWork){dataset, request, samples, feed}};
    Corpus *corpus = &dataset->text.stored[split];
    const char *path;
    bool is_mapped = cache_obtain(&path, &cached, request->host_shared, &dataset->arena, err) &&
                     tokenize_map(corpus, &(Trailer){0}, path, request->files, err);
    temporary_folder_remove(temporary);
    return is_mapped && corpus_scan(corpus, 0, 0, NULL, request->host_shared, err);
}

static bool open_given_texts(Dataset *dataset, const DataRequest *request, Error *err)
{
    Samples *samples = dataset->views[SPLIT_TEST].samples = &dataset->stored[SPLIT_TEST];
    TextFeed feed = given_texts_open(samples, request->text.inputs, dataset->text.texts);
    if (!tokenize(dataset, request, SPLIT_TEST, feed, err))
        return false;
    dataset->info.samples[SPLIT_TEST] = samples->count;
    return true;
}

static bool open_texts(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    Texts columns = settings->columns.text;
    if (columns.count > MAX_TEXTS)
        return settings_refuse(
            err, &settings->columns.origin, "text",
            "a model takes one text or a pair, and these are %d; join some of the columns",
            columns.count);
    dataset->text.texts = columns.count;
    const char *path = request->text.tokenizer;
    if (path && !open_tokenizer(dataset, path, path, err))
        return data_fail_at(settings, "tokenizer", err);
    if (request->text.inputs.count && path)
        return open_given_texts(dataset, request, err);
    if (!splits_open(dataset, request, err))
        return false;
    if (!path && !(table_train_tokenizer(&path, dataset, request, feed_kept, err) &&
                   open_tokenizer(dataset, path, "the trained tokenizer", err)))
        return data_fail_at(settings, "tokenizer", err);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        TextPass pass = {&dataset->stored[split], .columns = columns};
        if (pass.samples->count &&
            !tokenize(dataset, request, split, (TextFeed){feed_rows, &pass}, err))
            return false;
    }
    return true;
}

const Source table_text_source = {"table",
                                  &labelled_text_modality,
                                  .open_tokens = open_texts,
                                  .can_train_tokenizer = true,
                                  .open = open_rows,
                                  .name_of = rows_name_of,
                                  .has_numeric_targets = true};
