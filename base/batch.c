#include "base/batch.h"

#include <assert.h>
#include <math.h>

enum { PART_ALIGNMENT = 256 };

/* Eight rungs to each doubling leave a twentieth of a micro-batch as padding, on average. */
enum { BUCKETS_PER_DOUBLING = 8, TOKEN_MULTIPLE = 16, TARGET_MULTIPLE = 8 };

static Capacity capacity_of(const TextFormat *text, int64_t samples, int64_t tokens)
{
    if (text->is_prompt)
        return (Capacity){tokens, 1};
    if (text->objective != OBJECTIVE_MASKED)
        return (Capacity){tokens, tokens};
    /* Each sample may round its count up. */
    int64_t masked = (int64_t)ceil(text->mask_rate * (double)tokens) + samples;
    return (Capacity){tokens, smaller(tokens, round_up(masked, TARGET_MULTIPLE))};
}

LengthBuckets batch_length_buckets(const SampleFormat *format, int64_t samples)
{
    const TextFormat *text = &format->text;
    int64_t top = samples * text->length;
    LengthBuckets length_buckets = {0};
    int64_t stride = TOKEN_MULTIPLE;
    for (int64_t tokens = stride; text->is_ragged && tokens < smaller(top, INT32_MAX);
         tokens += stride) {
        length_buckets.capacities[length_buckets.count++] = capacity_of(text, samples, tokens);
        if (tokens == stride * BUCKETS_PER_DOUBLING * 2)
            stride *= 2;
    }
    length_buckets.capacities[length_buckets.count++] = capacity_of(text, samples, top);
    return length_buckets;
}

int length_bucket_of(const LengthBuckets *length_buckets, int64_t tokens)
{
    int length_bucket = 0;
    while (length_bucket < length_buckets->count - 1 &&
           length_buckets->capacities[length_bucket].tokens < tokens)
        length_bucket++;
    return length_bucket;
}

static void shape_text_parts(Shape shape[], const TextFormat *text, int64_t samples,
                             Capacity capacity)
{
    shape[BATCH_INPUTS] = SHAPE(TYPE_I32, capacity.tokens);
    shape[BATCH_POSITIONS] = shape[BATCH_TOKEN_INDICES] = shape[BATCH_INPUTS];
    shape[BATCH_SPANS] = SHAPE(TYPE_I32, samples, 2);
    shape[BATCH_TARGETS] = SHAPE(TYPE_I32, capacity.targets);
    if (text->objective == OBJECTIVE_MASKED || text->is_prompt)
        shape[BATCH_ROWS] = shape[BATCH_ROW_TOKEN_INDICES] = shape[BATCH_TARGETS];
}

static void shape_array_parts(Shape shape[], const SampleFormat *format, int64_t samples)
{
    Shape sample = format->shape;
    assert(sample.rank < MAX_RANK);
    shape[BATCH_INPUTS] = (Shape){sample.type, sample.rank + 1, {samples}};
    for (int i = 0; i < sample.rank; i++)
        shape[BATCH_INPUTS].dims[i + 1] = sample.dims[i];
    shape[BATCH_TARGETS] = SHAPE(TYPE_I32, samples);
    if (format->values)
        shape[BATCH_VALUES] = SHAPE(TYPE_F32, samples, format->values);
    if (format->mixes) {
        shape[BATCH_PARTNERS] = SHAPE(TYPE_I32, samples);
        shape[BATCH_SHARES] = SHAPE(TYPE_F32, samples);
    }
}

BatchLayout batch_layout(const SampleFormat *format, int64_t samples)
{
    const TextFormat *text = &format->text;
    BatchLayout layout = {.shape[BATCH_PLACE] = SHAPE(TYPE_I32, sizeof(MicroBatchPlace) / 4)};
    if (text->objective)
        shape_text_parts(layout.shape, text, samples,
                         capacity_of(text, samples, samples * text->length));
    else
        shape_array_parts(layout.shape, format, samples);
    for (int part = 0; part < BATCH_PARTS; part++) {
        layout.offset[part] = round_up(layout.bytes, PART_ALIGNMENT);
        if (layout.shape[part].rank)
            layout.bytes = layout.offset[part] + shape_bytes(layout.shape[part]);
    }
    return layout;
}

BatchLayout batch_layout_at(const SampleFormat *format, int64_t samples, Capacity capacity)
{
    BatchLayout layout = batch_layout(format, samples);
    if (format->text.objective)
        shape_text_parts(layout.shape, &format->text, samples, capacity);
    return layout;
}

Occupancy batch_occupancy(const BatchLayout *layout, const void *batch, Capacity capacity)
{
    const int32_t *spans = (const void *)((const char *)batch + layout->offset[BATCH_SPANS]);
    const int32_t *labels = (const void *)((const char *)batch + layout->offset[BATCH_TARGETS]);
    Occupancy occupancy = {0};
    for (int64_t n = 0; n < layout->shape[BATCH_SPANS].dims[0]; n++) {
        int64_t length = spans[2 * n + 1];
        occupancy.tokens += length;
        occupancy.pairs += length * length;
    }
    for (int64_t i = 0; i < capacity.targets; i++)
        occupancy.targets += labels[i] != NO_TARGET;
    return occupancy;
}
