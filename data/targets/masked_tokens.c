/* The targets of a masked language model: some tokens of each sample, chosen at random and hidden.
 * The fields of packing_add_row_fields say which token each label belongs to. */
#include "data/dataset_private.h"
#include "data/text/packing.h"

#include <math.h>
#include <xxhash.h>

/* Of ten chosen tokens, eight are hidden, one is replaced at random and one stays. */
enum { FATES = 10, FATES_HIDDEN = 8, FATE_REPLACED = 8 };
enum { STREAM_TRAINING, STREAM_EVALUATION }; /* of PURPOSE_MASK */
enum { ADDED_TOKENS = 2, TARGET_MULTIPLE = 8 };

static bool check(const DataSettings *settings, Error *err)
{
    return settings->sequence_length > ADDED_TOKENS ||
           settings_refuse(err, &settings->origin, "sequence_length",
                           "a masked sample has two special tokens, so it needs at least 3");
}

static bool check_tokenizer(const Tokenizer *tokenizer, const char *name, Error *err)
{
    if (!tokenizer)
        return refuse(err, "a masked language model must know the special tokens; name the "
                           "tokenizer that made these files");
    SpecialTokens has = tokenizer_specials(tokenizer);
    if (has.mask != NO_TOKEN && has.begin != NO_TOKEN && has.end != NO_TOKEN)
        return true;
    const char *missing = has.mask == NO_TOKEN ? "<mask>" : has.begin == NO_TOKEN ? "<s>" : "</s>";
    return refuse(err,
                  "%s has no %s token, which a masked language model needs; use a tokenizer like "
                  "RoBERTa's, or train one",
                  name, missing);
}

/* Each sample may round its count up. */
static int64_t most_targets(const TextFormat *format, int64_t samples, int64_t tokens)
{
    int64_t masked = (int64_t)ceil(format->mask_rate * (double)tokens) + samples;
    return smaller(tokens, round_up(masked, TARGET_MULTIPLE));
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    (void)request, (void)err;
    DatasetInfo *info = &dataset->info;
    packing_add_row_fields(&info->format);
    info->format.text.most_targets = most_targets;
    info->sample_targets *= dataset->settings->mask_rate;
    info->targets_text =
        arena_format(&dataset->arena, "%.4g%% masked", 100 * dataset->settings->mask_rate);
    const Vocabulary *vocabulary = &dataset->text.vocabulary;
    int64_t ids[] = {vocabulary->size, vocabulary->specials.begin, vocabulary->specials.end,
                     vocabulary->specials.mask};
    info->fingerprint = XXH3_64bits(ids, sizeof ids);
    return true;
}

/* The RNG of one sample's mask, in the terms of random_words. */
typedef struct MaskRng {
    uint64_t seed;
    uint32_t stream, time, place;
    uint32_t drawn;
    RandomWords words;
} MaskRng;

/* Training masks a sample anew each time, and evaluation always alike. */
static MaskRng rng_of(const TextSample *sample)
{
    const MicroBatch *batch = sample->batch;
    if (batch->plan->training)
        return (MaskRng){batch->plan->seed, random_stream(PURPOSE_MASK, STREAM_TRAINING),
                         batch->step, .place = sample->place};
    return (MaskRng){batch->dataset->settings->split_seed,
                     random_stream(PURPOSE_MASK, STREAM_EVALUATION), .place = sample->index};
}

static uint32_t draw(MaskRng *rng)
{
    if (rng->drawn % 4 == 0)
        rng->words = random_words(rng->seed, rng->stream, rng->time, rng->place, rng->drawn / 4);
    return rng->words.word[rng->drawn++ % 4];
}

static bool is_special(const Vocabulary *vocabulary, int32_t id)
{
    return vocabulary->tokenizer ? tokenizer_is_special(vocabulary->tokenizer, id)
                                 : id < SYNTHETIC_FIRST_PLAIN || id == vocabulary->specials.mask;
}

static int32_t disguise(int32_t id, const Vocabulary *vocabulary, MaskRng *rng)
{
    uint32_t fate = random_below(draw(rng), FATES);
    if (fate != FATE_REPLACED)
        return fate < FATES_HIDDEN ? vocabulary->specials.mask : id;
    do
        id = (int32_t)random_below(draw(rng), vocabulary->size);
    while (is_special(vocabulary, id));
    return id;
}

static void pack(TokenPacker *packer, const TextSample *sample)
{
    const Vocabulary *vocabulary = &sample->batch->dataset->text.vocabulary;
    int64_t count = sample->tokens.count + ADDED_TOKENS;
    int32_t *ids = packer->ids + packer->next;
    ids[0] = vocabulary->specials.begin;
    corpus_read(ids + 1, sample->corpus, sample->tokens);
    ids[count - 1] = vocabulary->specials.end;

    uint32_t left = 0;
    for (int64_t i = 0; i < count; i++)
        left += !is_special(vocabulary, ids[i]);
    MaskRng rng = rng_of(sample);
    uint32_t wanted = (uint32_t)(packer->format->mask_rate * left + random_unit(draw(&rng)));
    /* Selection sampling: taking each with the chance wanted / left makes all choices as likely. */
    for (int64_t i = 0; wanted > 0; i++) {
        if (is_special(vocabulary, ids[i]) || random_below(draw(&rng), left--) >= wanted)
            continue;
        wanted--;
        packing_add_target(packer, packer->next + i, ids[i]);
        ids[i] = disguise(ids[i], vocabulary, &rng);
    }
}

const Targets masked_token_targets = {.check = check,
                                      .describe = describe,
                                      .added_tokens = ADDED_TOKENS,
                                      .check_tokenizer = check_tokenizer,
                                      .pack = pack};
