#include "data/text/text.h"

#include "data/source.h"
#include "data/sources/reader.h"
#include "data/text/sources.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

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
    corpus->tokens = settings->samples * text_longest_piece(text) + text_spare_tokens(text);
    return corpus_survey(corpus, text_longest_piece(text), text_spare_tokens(text), NULL, NULL,
                         err);
}

static bool make_views(Text *text, int64_t samples[], Error *err)
{
    const DataSettings *settings = text->settings;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        text->views[split].corpus = &text->stored[split];
        samples[split] = text->stored[split].samples;
    }
    /* Only synthetic samples are independent, so that they can be held out one by one. */
    if (settings->valid.percent == 0 || settings->format != FORMAT_SYNTHETIC_TOKENS)
        return true;
    int64_t all = samples[SPLIT_TRAIN];
    int64_t held = smaller(llround((double)all * settings->valid.percent / 100), all - 1);
    if (held == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of %" PRId64 " samples holds out none; raise the percentage "
                               "or data.samples",
                               settings->valid.percent, all);
    Shuffle order = {.seed = settings->split_seed, .purpose = PURPOSE_SPLIT, .count = all};
    text->views[SPLIT_VALID] = (TextView){&text->stored[SPLIT_TRAIN], order, 0};
    text->views[SPLIT_TRAIN] = (TextView){&text->stored[SPLIT_TRAIN], order, held};
    samples[SPLIT_VALID] = held;
    samples[SPLIT_TRAIN] = all - held;
    return true;
}

static uint64_t fingerprint(const Text *text)
{
    const Vocabulary *vocabulary = &text->vocabulary;
    int64_t masking[] = {vocabulary->size, vocabulary->specials.begin, vocabulary->specials.end,
                         vocabulary->specials.mask};
    uint64_t hash = text_is_masked(text) ? XXH3_64bits(masking, sizeof masking) : 0;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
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
        .objective = request->targets->objective,
        .length = settings->sequence_length,
        .is_ragged = settings->shortest_sequence ||
                     (settings->format == FORMAT_TEXT && settings->split == TEXT_BY_LINES),
        .mask_rate = settings->mask_rate,
        .padding_id = request->text.padding_id,
    };
    if (text_longest_piece(text) < 1)
        return settings_refuse(err, &settings->origin, "sequence_length",
                               "a masked sample has two special tokens, so it needs at least 3");
    if (!(settings->format == FORMAT_SYNTHETIC_TOKENS
              ? open_synthetic(text, request->text.vocabulary, err)
              : sources_open(text, &info->notes, request, err)) ||
        !make_views(text, info->samples, err))
        return false;
    const Corpus *train = &text->stored[SPLIT_TRAIN];
    /* In scoring, the split that is open stands in. */
    while (!train->samples && train < &text->stored[SPLIT_TEST])
        train++;
    double mean =
        (double)train->survey.sampled_tokens / (double)train->samples - (double)train->most_cut / 2;
    info->text =
        (TextInfo){.tokenizer = text->vocabulary.tokenizer,
                   .vocabulary = text->vocabulary.size,
                   .sample_tokens = mean + (double)text_added_tokens(text),
                   .sample_targets = text_is_masked(text) ? mean * settings->mask_rate : mean};
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const CorpusSurvey *survey = &text->stored[split].survey;
        if (!text_is_masked(text) && survey->sampled_tokens)
            info->text.target_bytes[split] =
                (double)survey->text_bytes / (double)survey->sampled_tokens;
    }
    info->fingerprint = fingerprint(text);
    info->holdout_fingerprint =
        settings->format == FORMAT_SYNTHETIC_TOKENS ? info->fingerprint : text->holdout_fingerprint;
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
    return text_locate(text, split == SPLIT_COUNT ? "tokenizer" : split_names[split], err);
}
