/* Random tokens that are made when asked for. */
#include "data/dataset_private.h"

#include <inttypes.h>
#include <math.h>

/* The samples are independent, so they can be held out one by one. */
static bool hold_out(Dataset *dataset, Error *err)
{
    const DataSettings *settings = dataset->settings;
    Text *text = &dataset->text;
    int64_t *samples = dataset->info.samples;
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

/* Each sample has up to `piece` tokens, and `spare` more follow the last. */
static bool draw_corpus(Dataset *dataset, const DataRequest *request, int64_t piece, int64_t spare,
                        Error *err)
{
    const DataSettings *settings = dataset->settings;
    Text *text = &dataset->text;
    int64_t ids = request->text.vocabulary;
    if (split_has_files(&settings->valid))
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
    corpus->tokens = settings->samples * piece + spare;
    return corpus_scan(corpus, piece, spare, NULL, NULL, err);
}

static bool open_synthetic(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    if (!draw_corpus(dataset, request, text_longest_piece(dataset),
                     dataset->targets->lookahead_tokens, err))
        return false;
    DatasetInfo *info = &dataset->info;
    info->format.text.is_ragged = settings->shortest_sequence != 0;
    info->samples[SPLIT_TRAIN] = dataset->text.stored[SPLIT_TRAIN].samples;
    if (settings->valid.percent > 0 && !hold_out(dataset, err))
        return false;
    if (!text_describe(dataset, request, err))
        return false;
    info->holdout_fingerprint = info->fingerprint;
    return true;
}

const Source synthetic_tokens_source = {"synthetic_tokens", &token_modality,
                                        .open_tokens = open_synthetic};

/* Downwards, as for images. */
static bool open_classes(Samples *samples, const OpenArgs *args, Error *err)
{
    const DataSettings *settings = args->settings;
    samples->shape = SHAPE(TYPE_I32, 1);
    samples->inputs_from = samples->labels_from =
        (FileRef){&settings->origin, "classes", "synthetic data"};
    if (!samples_reserve(samples, settings->samples, err))
        return false;
    for (int64_t i = 0; i < samples->count; i++)
        samples->labels[i] = (int32_t)(settings->classes - 1 - i % settings->classes);
    return true;
}

static bool open_labelled(Dataset *dataset, const DataRequest *request, Error *err)
{
    Text *text = &dataset->text;
    text->texts = 1;
    text->framing =
        (Framing){3, .parts = {{SYNTHETIC_BEGIN, 0}, {NO_TOKEN, 0}, {SYNTHETIC_END, 0}}};
    int64_t piece = larger(dataset->settings->sequence_length - 2, 1);
    return draw_corpus(dataset, request, piece, 0, err) && splits_open(dataset, request, err);
}

/* With data.classes. */
const Source synthetic_texts_source = {"synthetic_tokens", &labelled_text_modality,
                                       .open_tokens = open_labelled, .open = open_classes,
                                       .has_numeric_targets = true};
