/* Texts that come with labels. A split's Samples have the labels, and its Corpus has each text's
 * tokens, whole. They are cut and framed when a micro-batch is packed. */
#include "data/dataset_private.h"
#include "data/text/packing.h"
#include "data/text/prompt.h"

#include <inttypes.h>
#include <xxhash.h>

typedef struct LabelledText {
    const Corpus *corpus;
    Range texts[MAX_TEXTS];
} LabelledText;

static LabelledText text_at(const Dataset *dataset, const Samples *samples, int64_t index)
{
    const Text *text = &dataset->text;
    LabelledText found = {.corpus = &text->stored[samples - dataset->stored]};
    for (int i = 0; i < text->texts; i++)
        found.texts[i] = corpus_sample(found.corpus, index * text->texts + i);
    return found;
}

static int64_t special_tokens(const Text *text)
{
    return text->framing.count - text->texts;
}

/* Before it is cut. */
static int64_t full_length(const Dataset *dataset, const Samples *samples, int64_t index)
{
    LabelledText found = text_at(dataset, samples, index);
    return special_tokens(&dataset->text) + found.texts[0].count + found.texts[1].count;
}

static int64_t longest_sample(const Dataset *dataset)
{
    const Samples *samples = dataset->views[text_leading_split(dataset)].samples;
    int64_t longest = 0;
    for (int64_t i = 0; i < samples->count; i++)
        longest = larger(longest, full_length(dataset, samples, i));
    return longest;
}

/* Notes the samples that are cut, and gives their mean length. */
static double measure_split(Dataset *dataset, Split split, const DataRequest *request)
{
    const View *view = &dataset->views[split];
    int64_t count = dataset->info.samples[split], length = dataset->info.format.text.length;
    int64_t tokens = 0, cut = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t full = full_length(dataset, view->samples, view_index(view, i));
        tokens += smaller(full, length);
        cut += full > length;
    }
    ShortText place = short_text(" of data.%s", split_names[split]);
    if (cut)
        notes_add(request->notes, "cut", "%s%s to %" PRId64 " tokens, %s",
                  counted(cut, "sample").text, request->is_unlabelled ? "" : place.text, length,
                  length < request->text.most_length ? "the data.sequence_length"
                                                     : "the most that the model takes");
    return (double)tokens / (double)count;
}

static bool describe_format(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    const Text *text = &dataset->text;
    TextFormat format = {settings->sequence_length, .by_longest = request->text.by_longest,
                         .padding_id = request->text.padding_id};
    if (!format.length)
        format.length = text_default_length(longest_sample(dataset), request);
    if (format.length < text->framing.count)
        return settings_refuse(err, &settings->origin, "sequence_length",
                               "a sample has %" PRId64 " special tokens, so it needs at least %d",
                               special_tokens(text), text->framing.count);
    for (int i = 0; i < text->framing.count; i++)
        if (text->framing.parts[i].type)
            format.token_types =
                (int32_t)larger(format.token_types, text->framing.parts[i].type + 1);
    dataset->info.format = prompt_format(format);
    return dataset->targets->describe(dataset, request, err);
}

static bool open_labelled(Dataset *dataset, const DataRequest *request, Error *err)
{
    if (!dataset->source->open_tokens(dataset, request, err) ||
        !describe_format(dataset, request, err))
        return false;
    const Text *text = &dataset->text;
    DatasetInfo *info = &dataset->info;
    info->sample_targets = 1;
    info->text = (TextInfo){text->vocabulary.tokenizer, .vocabulary = text->vocabulary.size};
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        double mean = dataset->views[split].samples ? measure_split(dataset, split, request) : 0;
        if (split == text_leading_split(dataset))
            info->text.sample_tokens = mean;
        uint64_t facts[] = {text->stored[split].stats.fingerprint, text->framing.keeps_ends};
        info->fingerprint = XXH3_64bits_withSeed(facts, sizeof facts, info->fingerprint);
    }
    info->fingerprint =
        XXH3_64bits_withSeed(text->framing.parts, sizeof text->framing.parts, info->fingerprint);
    return true;
}

/* The sample's one target is its first token, whose label is for now the sample's index. */
static void pack(TokenPacker *packer, const Dataset *dataset, const Samples *samples, int64_t index)
{
    const Framing *framing = &dataset->text.framing;
    LabelledText sample = text_at(dataset, samples, index);
    framing_truncate(sample.texts, framing,
                     packer->format->length - special_tokens(&dataset->text));
    const Range *text = sample.texts;
    int64_t row = packer->next;
    for (int i = 0; i < framing->count; i++) {
        struct FramePart part = framing->parts[i];
        int64_t count = part.id == NO_TOKEN ? text->count : 1;
        if (part.id == NO_TOKEN)
            corpus_read(packer->ids + row, sample.corpus, *text++);
        else
            packer->ids[row] = part.id;
        for (int64_t j = 0; packer->token_types && j < count; j++)
            packer->token_types[row + j] = part.type;
        row += count;
    }
    packing_add_target(packer, packer->next, (int32_t)index);
    packing_add_sample(packer, row - packer->next);
}

static bool fill(const MicroBatch *batch, Error *err)
{
    const Dataset *dataset = batch->dataset;
    const TextFormat *format = &dataset->info.format.text;
    const View *view = &dataset->views[batch->plan->split];
    int64_t count = batch->plan->micro_batch_size;
    /* Past the end of a split that is evaluated, a sample has no tokens. */
    int64_t present = smaller(count, dataset->info.samples[batch->plan->split] - batch->first);
    MicroBatchHeader place = {.step = batch->step, .first_sample = batch->first};
    int64_t longest = 0;
    for (int64_t i = 0; i < present; i++) {
        int64_t index = view_index(view, micro_batch_sample(batch, i));
        int64_t length = smaller(full_length(dataset, view->samples, index), format->length);
        place.tokens += length;
        longest = larger(longest, length);
    }
    TokenPacker packer = packing_begin(batch->bytes, format, batch->layout, batch->buckets, place,
                                       (Capacity){place.tokens, .longest = longest});
    for (int64_t i = 0; i < count; i++) {
        if (i < present)
            pack(&packer, dataset, view->samples, view_index(view, micro_batch_sample(batch, i)));
        else
            packing_add_sample(&packer, 0);
    }
    return dataset->targets->fill(batch, view->samples, err);
}

const Modality labelled_text_modality = {open_labelled, fill, splits_check_labels, TEXT_MODALITY};
