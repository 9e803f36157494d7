/* Prompts and answers. A split's Corpus has each record's tokens, whole and with TARGET_BIT. They
 * are cut when a micro-batch is packed, so one file in the cache serves any length. */
#include "data/dataset_private.h"
#include "data/text/chat.h"
#include "data/text/packing.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

enum { TARGET_MULTIPLE = 8 };

/* What the model sees of a record. The last target is no input, so there are `inputs` + 1 ids. */
typedef struct Record {
    const int32_t *ids;
    int64_t inputs; /* 0 if no answer is left */
    int64_t targets;
    bool is_cut;
} Record;

/* A record keeps its start, and so every answer that is left has all that came before it. */
static Record record_at(const Dataset *dataset, Split split, int64_t index)
{
    const View *view = &dataset->views[split];
    const Corpus *corpus = &dataset->text.stored[view->samples - dataset->stored];
    Range piece = corpus_sample(corpus, view_index(view, index));
    int64_t length = dataset->info.format.text.length;
    Record record = {(const int32_t *)corpus->segments->file.bytes + piece.first,
                     .is_cut = piece.count - 1 > length};
    if (record.ids[0] & TARGET_BIT)
        return record;
    for (int64_t i = 1; i <= smaller(piece.count - 1, length); i++) {
        if (record.ids[i] & TARGET_BIT) {
            record.inputs = i;
            record.targets++;
        }
    }
    return record;
}

static int64_t longest_record(const Dataset *dataset)
{
    const Samples *samples = dataset->views[text_leading_split(dataset)].samples;
    const Corpus *corpus = &dataset->text.stored[samples - dataset->stored];
    int64_t longest = 0;
    for (int64_t i = 0; i < samples->count; i++)
        longest = larger(longest, corpus_sample(corpus, i).count - 1);
    return longest;
}

/* Over the samples of a split. */
typedef struct RecordSums {
    int64_t cut, inputs, targets, target_bytes;
    double inputs_squared, targets_squared, products;
} RecordSums;

static void add_record(RecordSums *sums, Record record, const Tokenizer *tokenizer)
{
    sums->cut += record.is_cut;
    sums->inputs += record.inputs;
    sums->targets += record.targets;
    sums->inputs_squared += (double)(record.inputs * record.inputs);
    sums->targets_squared += (double)(record.targets * record.targets);
    sums->products += (double)(record.inputs * record.targets);
    for (int64_t i = 1; i <= record.inputs; i++) {
        int32_t id = record.ids[i] & ~TARGET_BIT;
        if (id != record.ids[i] && !tokenizer_is_special(tokenizer, id))
            sums->target_bytes += (int64_t)tokenizer_token(tokenizer, id).size;
    }
}

/* Leaves out the records that the length leaves no answer, and notes those and the ones cut. */
static bool measure_split(RecordSums *sums, Dataset *dataset, Split split,
                          const DataRequest *request, Error *err)
{
    View *view = &dataset->views[split];
    int64_t count = dataset->info.samples[split], kept = 0;
    int32_t *indices = ARENA_NEW(&dataset->arena, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        Record record = record_at(dataset, split, i);
        if (!record.inputs)
            continue;
        indices[kept++] = (int32_t)view_index(view, i);
        add_record(sums, record, dataset->text.vocabulary.tokenizer);
    }
    view->indices = indices;
    dataset->info.samples[split] = kept;

    int64_t length = dataset->info.format.text.length;
    bool can_rise = length < request->text.most_length;
    ShortText limit =
        short_text("%" PRId64 " tokens, %s", length,
                   can_rise ? "the data.sequence_length" : "the most that the model takes");
    if (!kept)
        return settings_refuse(
            err, &dataset->settings->origin, "sequence_length",
            "every prompt of data.%s is longer than %s, which leaves no answer; %s",
            split_names[split], limit.text, can_rise ? "raise it" : "shorten the prompts");
    if (sums->cut)
        notes_add(request->notes, "cut", "%s of data.%s to %s", counted(sums->cut, "sample").text,
                  split_names[split], limit.text);
    if (kept < count)
        notes_add(request->notes, "ignored", "%s of data.%s with a prompt of over %s",
                  counted(count - kept, "sample").text, split_names[split], limit.text);
    return true;
}

/* Room for all but a few micro-batches in a hundred, which then take a larger length bucket. */
static int64_t most_targets(const TextFormat *format, int64_t samples, int64_t tokens)
{
    if (tokens == samples * format->length)
        return tokens;
    double share = format->target_share + 2 * format->target_share_std / sqrt((double)samples);
    return smaller(tokens, round_up((int64_t)ceil(share * (double)tokens), TARGET_MULTIPLE));
}

static void describe_samples(Dataset *dataset, const RecordSums *sums, int64_t count)
{
    DatasetInfo *info = &dataset->info;
    TextFormat *format = &info->format.text;
    double share = (double)sums->targets / (double)sums->inputs;
    info->text.sample_tokens = (double)sums->inputs / (double)count;
    info->sample_targets = (double)sums->targets / (double)count;
    info->targets_text = arena_format(&dataset->arena, "%.3g%% have a loss", 100 * share);
    /* A CPU's loss passes over rows without a target, so only a GPU needs to have few. */
    if (!format->by_longest)
        return;
    double squares =
        sums->targets_squared - 2 * share * sums->products + share * share * sums->inputs_squared;
    format->target_share = share;
    format->target_share_std = sqrt(fmax(squares, 0) / (double)count) / info->text.sample_tokens;
    format->most_targets = most_targets;
}

static void note_format(const Dataset *dataset, Notes *notes)
{
    const TextInfo *text = &dataset->info.text;
    const ChatFormat *format = text->chat_format;
    Bytes end = tokenizer_token(text->tokenizer, chat_format_end_token(format, text->tokenizer));
    bool has_default = format->default_system && *format->default_system;
    notes_add(notes, "chat", "the format is %s%s%s; an answer ends with %.*s",
              chat_format_section.fields->choices[format->type],
              has_default ? ", with the default system message " : "",
              has_default ? word_quoted(format->default_system).text : "", (int)end.size,
              (const char *)end.data);
}

static bool open_answers(Dataset *dataset, const DataRequest *request, Error *err)
{
    if (!dataset->source->open_tokens(dataset, request, err))
        return false;
    DatasetInfo *info = &dataset->info;
    info->text.tokenizer = dataset->text.vocabulary.tokenizer;
    info->text.vocabulary = dataset->text.vocabulary.size;
    TextFormat format = {dataset->settings->sequence_length, .is_ragged = true,
                         .by_longest = request->text.by_longest,
                         .padding_id = request->text.padding_id};
    if (!format.length)
        format.length = text_default_length(longest_record(dataset), request);
    info->format = packing_format(format);
    packing_add_row_fields(&info->format);
    note_format(dataset, request->notes);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        RecordSums sums = {0};
        if (!dataset->views[split].samples)
            continue;
        if (!measure_split(&sums, dataset, split, request, err))
            return false;
        if (split == text_leading_split(dataset))
            describe_samples(dataset, &sums, info->samples[split]);
        info->text.target_bytes[split] = (double)sums.target_bytes / (double)sums.targets;
        const uint64_t *tokens = &dataset->text.stored[split].stats.fingerprint;
        info->fingerprint = XXH3_64bits_withSeed(tokens, sizeof *tokens, info->fingerprint);
    }
    return true;
}

/* Past the end of a split that is evaluated, a sample has no tokens. */
static Record sample_at(const MicroBatch *batch, int64_t i)
{
    Split split = batch->plan->split;
    int64_t index = micro_batch_sample(batch, i);
    return index < batch->dataset->info.samples[split] ? record_at(batch->dataset, split, index)
                                                       : (Record){0};
}

static bool fill(const MicroBatch *batch, Error *err)
{
    (void)err;
    int64_t count = batch->plan->micro_batch_size;
    Capacity needed = {0};
    for (int64_t i = 0; i < count; i++) {
        Record record = sample_at(batch, i);
        needed.tokens += record.inputs;
        needed.targets += record.targets;
        needed.longest = larger(needed.longest, record.inputs);
    }
    MicroBatchHeader place = {batch->step, batch->first, .tokens = needed.tokens};
    TokenPacker packer = packing_begin(batch->bytes, &batch->dataset->info.format.text,
                                       batch->layout, batch->buckets, place, needed);
    for (int64_t i = 0; i < count; i++) {
        Record record = sample_at(batch, i);
        for (int64_t j = 0; j < record.inputs; j++) {
            packer.ids[packer.next + j] = record.ids[j] & ~TARGET_BIT;
            if (record.ids[j + 1] & TARGET_BIT)
                packing_add_target(&packer, packer.next + j, record.ids[j + 1] & ~TARGET_BIT);
        }
        packing_add_sample(&packer, record.inputs);
    }
    return true;
}

const Modality chat_modality = {open_answers, fill, text_check_ids, TEXT_MODALITY};
