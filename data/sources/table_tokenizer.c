#include "data/sources/table_tokenizer.h"

#include "data/cache.h"
#include "data/dataset_private.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

/* Rises whenever the same texts and settings would give another file. */
enum { CACHE_VERSION = 1 };

typedef struct TokenizerTraining {
    Dataset *dataset;
    const DataRequest *request;
    KeptTexts *texts;
    const bool *is_kept;
} TokenizerTraining;

static bool feed_kept(void *subject, TextSink sink, Error *err)
{
    const TokenizerTraining *training = subject;
    return training->texts(training->dataset, training->is_kept, sink, err);
}

static bool make_tokenizer(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    const TokenizerTraining *training = subject;
    const DataRequest *request = training->request;
    Dataset *dataset = training->dataset;
    if (request->report_work)
        request->report_work(arena_format(&dataset->arena, "training a tokenizer on %s",
                                          dataset->stored[SPLIT_TRAIN].inputs_from.name));
    Tokenizer *tokenizer;
    if (!tokenizer_train_on_feed(&tokenizer, (TextFeed){feed_kept, subject},
                                 request->text.vocabulary, request->text.style, err))
        return false;
    Bytes json = tokenizer_json(tokenizer);
    bool written = fwrite(json.data, json.size, 1, file) == 1;
    tokenizer_free(tokenizer);
    return written;
}

bool table_train_tokenizer(const char **path, Dataset *dataset, const DataRequest *request,
                           KeptTexts *texts, Error *err)
{
    const View *train = &dataset->views[SPLIT_TRAIN];
    if (!train->samples)
        return refuse(err, "there is none, and no training set to learn one from; name the one "
                           "that the weights were trained with");
    bool *is_kept = calloc(train->samples->count, sizeof *is_kept);
    if (!is_kept)
        return fail_memory(err, "no memory to mark %" PRId64 " samples", train->samples->count);
    for (int64_t i = 0; i < dataset->info.samples[SPLIT_TRAIN]; i++)
        is_kept[view_index(train, i)] = true;
    uint64_t facts[] = {CACHE_VERSION, train->samples->stats.fingerprint,
                        XXH3_64bits(is_kept, train->samples->count), request->text.vocabulary,
                        request->text.style};
    CachedFile cached = {dataset->settings->cache.text, XXH3_64bits(facts, sizeof facts),
                         FILE_TOKENIZER, make_tokenizer,
                         &(TokenizerTraining){dataset, request, texts, is_kept}};
    bool is_made = cache_obtain(path, &cached, request->host_shared, &dataset->arena, err);
    free(is_kept);
    return is_made;
}
