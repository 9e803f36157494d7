#include "data/text/text.h"

#include "data/dataset_private.h"
#include "data/text/listing.h"
#include "data/text/packing.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

/* A pass over more than this takes long enough to be announced. */
enum { MANY_TOKENS = 1 << 29 };

int64_t text_longest_piece(const Dataset *dataset)
{
    return dataset->settings->sequence_length - dataset->targets->added_tokens;
}

bool text_open_tokenizer(Dataset *dataset, const char *path, const char *name, Error *err)
{
    Vocabulary *vocabulary = &dataset->text.vocabulary;
    if (path) {
        if (!tokenizer_open(&vocabulary->tokenizer, path, err))
            return false;
        vocabulary->size = tokenizer_size(vocabulary->tokenizer);
        vocabulary->specials = tokenizer_specials(vocabulary->tokenizer);
    }
    const Targets *targets = dataset->targets;
    return !targets->check_tokenizer || targets->check_tokenizer(vocabulary->tokenizer, name, err);
}

void text_report(const CorpusFiles *source, const char *work)
{
    if (!source->request->report_work)
        return;
    Arena *arena = &source->dataset->arena;
    PathCount paths = {source->files.paths[0], source->files.count};
    source->request->report_work(arena_format(arena, "%s %s", work, path_count_text(arena, paths)));
}

static bool check_vocabulary(Vocabulary *vocabulary, const Corpus *corpus, Error *err)
{
    if (!vocabulary->tokenizer) {
        vocabulary->size = larger(vocabulary->size, corpus->stats.largest_id + 1);
    } else if (!corpus_check_ids(corpus, vocabulary->size, err)) {
        return fail_remedy(err,
                           "the tokenizer's ids end at %" PRId64 ", so name the one that made this "
                           "file as data.tokenizer",
                           vocabulary->size - 1);
    }
    return true;
}

bool text_scan(Corpus *corpus, const CorpusFiles *source, const Tokenizer *byte_counter, Error *err)
{
    Dataset *dataset = source->dataset;
    if (corpus->tokens > MANY_TOKENS)
        text_report(source, "checking the tokens of");
    if (!corpus_scan(corpus, text_longest_piece(dataset), dataset->targets->lookahead_tokens,
                     byte_counter, source->request->host_shared, err))
        return false;
    if (corpus->samples > MAX_SAMPLES)
        return refuse(err,
                      "%" PRId64 " samples are past the limit of %d; use longer samples or "
                      "fewer files",
                      corpus->samples, MAX_SAMPLES);
    return check_vocabulary(&dataset->text.vocabulary, corpus, err);
}

static bool check_samples(const CorpusFiles *source, Error *err)
{
    const DataSettings *settings = source->dataset->settings;
    const Corpus *stored = source->dataset->text.stored;
    if (stored[source->split].samples == 0)
        return settings_refuse(err, &settings->origin, split_names[source->split],
                               "%s has too few tokens for a sample%s", source->files.paths[0],
                               source->holds_out ? " outside data.valid" : "");
    if (source->holds_out && stored[SPLIT_VALID].samples == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of so little text holds out none; raise the percentage or "
                               "add text",
                               settings->valid.percent);
    return true;
}

bool text_open_files(Dataset *dataset, const DataRequest *request,
                     bool (*open)(CorpusFiles *source, Error *err), Error *err)
{
    const DataSettings *settings = dataset->settings;
    TextFiles files[SPLIT_COUNT];
    if (!split_files_list(files, settings, request, &dataset->arena, err))
        return false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        bool holds_out = split == SPLIT_TRAIN && settings->valid.percent > 0;
        CorpusFiles source = {dataset, request, split, holds_out, .files = files[split]};
        if (files[split].count && !open(&source, err))
            return data_fail_at(settings, split_names[split], err);
        if (files[split].count && !check_samples(&source, err))
            return false;
        dataset->info.samples[split] = dataset->text.stored[split].samples;
    }
    return text_describe(dataset, request, err);
}

bool text_describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    const Text *text = &dataset->text;
    DatasetInfo *info = &dataset->info;
    const Corpus *train = &text->stored[SPLIT_TRAIN];
    /* In evaluation, the split that is open stands in. */
    while (!train->samples && train < &text->stored[SPLIT_TEST])
        train++;
    double mean =
        (double)train->stats.sampled_tokens / (double)train->samples - (double)train->most_cut / 2;
    info->text = (TextInfo){.tokenizer = text->vocabulary.tokenizer,
                            .vocabulary = text->vocabulary.size,
                            .sample_tokens = mean + dataset->targets->added_tokens};
    info->sample_targets = mean;
    if (!dataset->targets->describe(dataset, request, err))
        return false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const TextView *view = &text->views[split];
        uint64_t facts[] = {view->corpus->stats.fingerprint, view->corpus->block,
                            info->samples[split], view->order.seed, view->first};
        info->fingerprint = XXH3_64bits_withSeed(facts, sizeof facts, info->fingerprint);
    }
    return true;
}

static bool open_tokens(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    dataset->info.format = packing_format((TextFormat){.length = settings->sequence_length,
                                                       .by_longest = request->text.by_longest,
                                                       .mask_rate = settings->mask_rate,
                                                       .padding_id = request->text.padding_id});
    for (Split split = 0; split < SPLIT_COUNT; split++)
        dataset->text.views[split].corpus = &dataset->text.stored[split];
    return dataset->source->open_tokens(dataset, request, err);
}

/* Past the end of a split that is evaluated, a sample has no tokens. */
static TextSample sample_at(const MicroBatch *batch, int64_t i)
{
    Split split = batch->plan->split;
    const TextView *view = &batch->dataset->text.views[split];
    int64_t index = micro_batch_sample(batch, i);
    if (index >= batch->dataset->info.samples[split])
        return (TextSample){0};
    if (view->order.count)
        index = shuffle_at(view->order, view->first + index);
    return (TextSample){batch, batch->first + i, view->corpus, index,
                        corpus_sample(view->corpus, index)};
}

static int64_t length_of(TextSample sample, const Targets *targets)
{
    return sample.tokens.count ? sample.tokens.count + targets->added_tokens : 0;
}

static bool fill(const MicroBatch *batch, Error *err)
{
    (void)err;
    const Targets *targets = batch->dataset->targets;
    int64_t count = batch->plan->micro_batch_size;
    MicroBatchHeader place = {.step = batch->step, .first_sample = batch->first};
    int64_t longest = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t length = length_of(sample_at(batch, i), targets);
        place.tokens += length;
        longest = larger(longest, length);
    }
    TokenPacker packer =
        packing_begin(batch->bytes, &batch->dataset->info.format.text, batch->layout,
                      batch->buckets, place, (Capacity){place.tokens, .longest = longest});
    for (int64_t i = 0; i < count; i++) {
        TextSample sample = sample_at(batch, i);
        if (sample.tokens.count)
            targets->pack(&packer, &sample);
        packing_add_sample(&packer, length_of(sample, targets));
    }
    return true;
}

bool text_check_ids(const Dataset *dataset, int64_t ids, Error *err)
{
    const Text *text = &dataset->text;
    int64_t needed = text->vocabulary.size;
    if (needed <= ids)
        return true;
    Split split = text->user_wrote_ids ? 0 : SPLIT_COUNT;
    while (split < SPLIT_COUNT && corpus_check_ids(&text->stored[split], ids, err))
        split++;
    if (split == SPLIT_COUNT)
        error_set(err, ERROR_INPUT, "the tokenizer has %" PRId64 " tokens", needed);
    error_append(err,
                 "the model has only %" PRId64 ", so set model.vocab_size to at least %" PRId64,
                 ids, needed);
    return data_fail_at(dataset->settings, split == SPLIT_COUNT ? "tokenizer" : split_names[split],
                        err);
}

Split text_leading_split(const Dataset *dataset)
{
    Split split = SPLIT_TRAIN;
    while (split < SPLIT_TEST && !dataset->views[split].samples)
        split++;
    return split;
}

/* The least leaves room for texts longer than a small training set's. */
int64_t text_default_length(int64_t longest, const DataRequest *request)
{
    enum { LEAST = 64, MULTIPLE = 16 };
    return smaller(round_up(larger(longest, LEAST), MULTIPLE), request->text.most_length);
}

/* Tokens are only copied and masked. */
int text_workers_per_device(const Dataset *dataset)
{
    (void)dataset;
    return 1;
}

void text_summarize(Notes *lines, const DatasetInfo *info, int64_t vocab_size)
{
    int64_t train = info->samples[SPLIT_TRAIN], valid = info->samples[SPLIT_VALID];
    notes_add(lines, "data", "%s, %s in all%s", counted(train, "training sample").text,
              counted(llround((double)train * info->text.sample_tokens), "token").text,
              valid ? short_text("; %s for validation", counted(valid, "sample").text).text : "");
    notes_add(lines, "input", "up to %s a sample, %.1f on average, from a vocabulary of %s%s",
              counted(info->format.text.length, "token").text, info->text.sample_tokens,
              count_text(vocab_size).text,
              info->targets_text ? short_text("; %s", info->targets_text).text : "");
}

void text_summarize_json(json_t *plan, const DatasetInfo *info, int64_t vocab_size)
{
    json_object_set_new(plan, "sequence_length", json_integer(info->format.text.length));
    json_object_set_new(plan, "tokens_per_sample", json_real(info->text.sample_tokens));
    json_object_set_new(plan, "vocab_size", json_integer(vocab_size));
}

Shape text_stated_shape(const DataSettings *settings)
{
    return SHAPE(TYPE_I32, settings->sequence_length);
}

const Modality token_modality = {open_tokens, fill, text_check_ids, TEXT_MODALITY};
