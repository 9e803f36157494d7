#include "data/text/text.h"

#include "data/reader.h"
#include "data/source.h"
#include "data/text/listing.h"
#include "data/text/text_files.h"
#include "data/text/token_files.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

/* A pass over more than this takes long enough to be announced. */
enum { MANY_TOKENS = 1 << 29 };

static bool is_masked(const Text *text)
{
    return text->info->format.text.objective == OBJECTIVE_MASKED;
}

/* A masked sample gains `begin` and `end`. */
static int64_t added_tokens(const Text *text)
{
    return is_masked(text) ? 2 : 0;
}

/* The last token of a causal stream is only a target. */
static int64_t spare_tokens(const Text *text)
{
    return is_masked(text) ? 0 : 1;
}

static int64_t longest_piece(const Text *text)
{
    return text->settings->sequence_length - added_tokens(text);
}

static bool locate(const Text *text, const char *key, Error *err)
{
    settings_locate(err, &text->settings->origin, key);
    return false;
}

static bool adopt_tokenizer(Text *text, const char *name, Error *err)
{
    Vocabulary *vocabulary = &text->vocabulary;
    vocabulary->size = tokenizer_size(vocabulary->tokenizer);
    SpecialTokens has = vocabulary->specials = tokenizer_specials(vocabulary->tokenizer);
    if (is_masked(text) && (has.mask == NO_TOKEN || has.begin == NO_TOKEN || has.end == NO_TOKEN))
        return refuse(err,
                      "%s has no %s token, which a masked language model needs; use a "
                      "tokenizer like RoBERTa's, or train one",
                      name,
                      has.mask == NO_TOKEN    ? "<mask>"
                      : has.begin == NO_TOKEN ? "<s>"
                                              : "</s>");
    if (text->settings->format == FORMAT_TEXT && has.end == NO_TOKEN)
        return refuse(err,
                      "%s has no token that ends a text, <|endoftext|> or </s>; use a "
                      "tokenizer like GPT-2's, or train one",
                      name);
    return true;
}

/* Leaves text without one if it is to be trained. */
static bool open_tokenizer(Text *text, const TextRequest *request, Error *err)
{
    const DataSettings *settings = text->settings;
    const char *path = request->tokenizer ? request->tokenizer : settings->tokenizer.path.text;
    if (path)
        return tokenizer_open(&text->vocabulary.tokenizer, path, err) &&
               adopt_tokenizer(text, path, err);
    if (settings->format == FORMAT_TEXT)
        return true;
    if (settings->tokenizer.train)
        return refuse(err, "a tokenizer is trained on text, and these files hold tokens; name the "
                           "tokenizer that made them");
    return !is_masked(text) || refuse(err, "a masked language model must know the special tokens; "
                                           "name the tokenizer that made these files");
}

static bool open_text_files(Corpus *corpus, Text *text, TextSource *source, Error *err)
{
    Tokenizer **tokenizer = &text->vocabulary.tokenizer;
    return text_files_hash(source, err) &&
           (*tokenizer || (text_files_learn(tokenizer, source, err) &&
                           adopt_tokenizer(text, "the trained tokenizer", err))) &&
           text_files_tokenize(corpus, source, *tokenizer, longest_piece(text), err);
}

static bool open_files(Corpus *corpus, Text *text, const Source *stated, const DataRequest *request,
                       Error *err)
{
    const DataSettings *settings = text->settings;
    TextSource source = {settings, request, &text->arena, .files.field = settings->field};
    if (!listing_make(&source.files, stated, &text->arena, err) ||
        !(settings->format == FORMAT_TEXT
              ? open_text_files(corpus, text, &source, err)
              : token_files_open(corpus, &source.files, &text->arena, err)))
        return false;
    if (corpus->tokens > MANY_TOKENS)
        text_files_report(&source, "checking the tokens of");
    if (!corpus_survey(corpus, longest_piece(text), spare_tokens(text), request->commons, err))
        return false;
    if (corpus->samples == 0)
        return refuse(err, "%s has %s", stated->paths->text,
                      settings->format == FORMAT_TEXT ? "no text" : "too few tokens for a sample");
    if (corpus->samples > MAX_SAMPLES)
        return refuse(err,
                      "%" PRId64 " samples are past the limit of %d; use longer samples or "
                      "fewer files",
                      corpus->samples, MAX_SAMPLES);
    Vocabulary *vocabulary = &text->vocabulary;
    if (!vocabulary->tokenizer) {
        vocabulary->size = larger(vocabulary->size, corpus->survey.largest_id + 1);
    } else if (!corpus_check_ids(corpus, vocabulary->size, err)) {
        error_append(err,
                     "the tokenizer's ids end at %" PRId64 ", so name the one that made this "
                     "file as data.tokenizer",
                     vocabulary->size - 1);
        return false;
    }
    return true;
}

static bool open_sources(Text *text, const DataRequest *request, Error *err)
{
    const DataSettings *settings = text->settings;
    if (!open_tokenizer(text, &request->text, err))
        return locate(text, "tokenizer", err);
    const Source *sources[SPLIT_COUNT] = {&settings->train, &settings->valid, &settings->test};
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (source_has_files(sources[split]) && data_request_opens(request, split) &&
            !open_files(&text->stored[split], text, sources[split], request, err))
            return locate(text, split_names[split], err);
    return true;
}

static bool open_synthetic(Text *text, int64_t ids, Error *err)
{
    const DataSettings *settings = text->settings;
    if (source_has_files(&settings->valid))
        return settings_refuse(err, &settings->origin, "valid",
                               "synthetic data has no files; give a percentage, such as 10%%");
    if (ids < SYNTHETIC_FIRST_PLAIN + 2)
        return settings_refuse(err, &settings->origin, "format",
                               "synthetic tokens need a model.vocab_size of at least %d",
                               SYNTHETIC_FIRST_PLAIN + 2);
    if (settings->shortest_sequence > settings->sequence_length)
        return settings_refuse(err, &settings->origin, "shortest_sequence",
                               "it is more than the sequence_length of %" PRId64 "; lower it",
                               settings->sequence_length);
    text->vocabulary = (Vocabulary){
        .size = ids, .specials = {SYNTHETIC_BEGIN, SYNTHETIC_END, SYNTHETIC_PAD, (int32_t)ids - 1}};
    Corpus *corpus = &text->stored[SPLIT_TRAIN];
    corpus->synthetic_vocabulary = ids;
    if (settings->shortest_sequence)
        corpus->most_cut = settings->sequence_length - settings->shortest_sequence;
    corpus->tokens = settings->samples * longest_piece(text) + spare_tokens(text);
    return corpus_survey(corpus, longest_piece(text), spare_tokens(text), NULL, err);
}

static bool make_views(Text *text, int64_t samples[], Error *err)
{
    const DataSettings *settings = text->settings;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        text->views[split].corpus = &text->stored[split];
        samples[split] = text->stored[split].samples;
    }
    if (settings->valid.percent == 0 || !samples[SPLIT_TRAIN])
        return true;
    int64_t all = samples[SPLIT_TRAIN];
    int64_t held = smaller(llround((double)all * settings->valid.percent / 100), all - 1);
    if (held == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of %" PRId64 " samples holds out none; raise the percentage "
                               "or add text",
                               settings->valid.percent, all);
    Shuffle order = {.seed = settings->split_seed, .purpose = PURPOSE_SPLIT, .count = all};
    text->views[SPLIT_VALID] = (TextView){&text->stored[SPLIT_TRAIN], order, 0};
    text->views[SPLIT_TRAIN] = (TextView){&text->stored[SPLIT_TRAIN], order, held};
    samples[SPLIT_VALID] = held;
    samples[SPLIT_TRAIN] = all - held;
    return true;
}

/* Of the splits up to `last`. */
static uint64_t fingerprint(const Text *text, Split last)
{
    const Vocabulary *vocabulary = &text->vocabulary;
    int64_t masking[] = {vocabulary->size, vocabulary->specials.begin, vocabulary->specials.end,
                         vocabulary->specials.mask};
    uint64_t hash = is_masked(text) ? XXH3_64bits(masking, sizeof masking) : 0;
    for (Split split = 0; split <= last; split++) {
        const TextView *view = &text->views[split];
        uint64_t facts[] = {view->corpus->survey.fingerprint, view->corpus->block,
                            text->info->samples[split], view->order.seed, view->first};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    return hash;
}

bool text_open(Text *text, DatasetInfo *info, const DataSettings *settings,
               const DataRequest *request, Error *err)
{
    *text = (Text){.settings = settings, .info = info};
    info->format.shape = SHAPE(TYPE_I32, settings->sequence_length);
    info->format.text = (TextFormat){
        .objective = request->text.objective,
        .length = settings->sequence_length,
        .is_ragged = settings->shortest_sequence ||
                     (settings->format == FORMAT_TEXT && settings->split == TEXT_BY_LINES),
        .mask_rate = settings->mask_rate,
        .padding_id = request->text.padding_id,
    };
    if (longest_piece(text) < 1)
        return settings_refuse(err, &settings->origin, "sequence_length",
                               "a masked sample has two special tokens, so it needs at least 3");
    if (!(settings->format == FORMAT_SYNTHETIC_TOKENS
              ? open_synthetic(text, request->text.vocabulary, err)
              : open_sources(text, request, err)) ||
        !make_views(text, info->samples, err))
        return false;
    const Corpus *train = &text->stored[SPLIT_TRAIN];
    /* In scoring, the split that is open stands in. */
    while (!train->samples && train < &text->stored[SPLIT_TEST])
        train++;
    double mean =
        (double)train->survey.sampled_tokens / (double)train->samples - (double)train->most_cut / 2;
    info->text = (TextInfo){.tokenizer = text->vocabulary.tokenizer,
                            .vocabulary = text->vocabulary.size,
                            .sample_tokens = mean + (double)added_tokens(text),
                            .sample_targets = is_masked(text) ? mean * settings->mask_rate : mean};
    info->fingerprint = fingerprint(text, SPLIT_TEST);
    info->holdout_fingerprint = fingerprint(text, SPLIT_VALID);
    return true;
}

void text_close(Text *text)
{
    for (Split split = 0; split < SPLIT_COUNT; split++)
        corpus_close(&text->stored[split]);
    tokenizer_free(text->vocabulary.tokenizer);
    arena_free(&text->arena);
}

bool text_check_ids(const Text *text, int64_t ids, Error *err)
{
    int64_t needed = text->vocabulary.size;
    if (needed <= ids)
        return true;
    bool is_in_files = text->settings->format == FORMAT_TOKENS;
    Split split = is_in_files ? 0 : SPLIT_COUNT;
    while (split < SPLIT_COUNT && corpus_check_ids(&text->stored[split], ids, err))
        split++;
    if (split == SPLIT_COUNT)
        error_set(err, ERROR_INPUT, "the tokenizer has %" PRId64 " tokens", needed);
    error_append(err,
                 "the model has only %" PRId64 ", so set model.vocab_size to at least %" PRId64,
                 ids, needed);
    return locate(text, split == SPLIT_COUNT ? "tokenizer" : split_names[split], err);
}
