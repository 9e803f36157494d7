/* Fills a micro-batch of text. */
#include "data/order.h"
#include "data/text/text.h"

/* Of PURPOSE_MASK. */
enum { STREAM_TRAINING, STREAM_SCORING };

typedef struct TextSample {
    Range tokens; /* none past the end of a split that is scored */
    MaskPlace mask;
} TextSample;

static TextSample sample_at(const Text *text, const LoaderPlan *plan, int64_t step, int64_t place)
{
    const TextView *view = &text->views[plan->split];
    int64_t count = text->info->samples[plan->split];
    int64_t index = place;
    if (plan->training)
        index = order_sample(plan, count, text->settings->shuffle, step, place);
    else if (index >= count)
        return (TextSample){0};
    if (view->order.count)
        index = shuffle_at(view->order, view->first + index);
    MaskPlace fresh = {plan->seed, random_stream(PURPOSE_MASK, STREAM_TRAINING), step, place};
    MaskPlace fixed = {text->settings->split_seed, random_stream(PURPOSE_MASK, STREAM_SCORING), 0,
                       index};
    return (TextSample){corpus_sample(view->corpus, index), plan->training ? fresh : fixed};
}

static int64_t length_of(TextSample sample, bool is_masked)
{
    return sample.tokens.count && is_masked ? sample.tokens.count + 2 : sample.tokens.count;
}

static void write_masked(TokenPacker *packing, const Corpus *corpus, TextSample sample,
                         const Vocabulary *vocabulary)
{
    int32_t *ids = packing->ids + packing->next;
    ids[0] = vocabulary->specials.begin;
    corpus_read(ids + 1, corpus, sample.tokens);
    ids[sample.tokens.count + 1] = vocabulary->specials.end;
    masking_apply(packing, sample.tokens.count + 2, vocabulary, sample.mask);
}

static void write_causal(TokenPacker *packing, const Corpus *corpus, Range tokens)
{
    corpus_read(packing->ids + packing->next, corpus, tokens);
    corpus_read(packing->labels + packing->next, corpus, (Range){tokens.first + 1, tokens.count});
}

void text_fill(void *batch, const Text *text, const LoaderPlan *plan, int64_t step,
               int64_t micro_batch)
{
    const SampleFormat *format = &text->info->format;
    const Corpus *corpus = text->views[plan->split].corpus;
    bool is_masked = format->text.objective == OBJECTIVE_MASKED;
    int64_t first = micro_batch * plan->micro_batch_size;
    MicroBatchPlace place = {.step = step, .first_sample = first};
    for (int64_t i = 0; i < plan->micro_batch_size; i++)
        place.tokens += length_of(sample_at(text, plan, step, first + i), is_masked);
    TokenPacker packing = packing_begin(batch, format, plan->micro_batch_size, place);
    for (int64_t i = 0; i < plan->micro_batch_size; i++) {
        TextSample sample = sample_at(text, plan, step, first + i);
        if (!is_masked)
            write_causal(&packing, corpus, sample.tokens);
        else if (sample.tokens.count)
            write_masked(&packing, corpus, sample, &text->vocabulary);
        packing_add_sample(&packing, length_of(sample, is_masked));
    }
}
