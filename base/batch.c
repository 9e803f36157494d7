#include "base/batch.h"

#include <assert.h>
#include <string.h>

enum { FIELD_ALIGNMENT = 256 };

/* Eight buckets to each doubling leave a twentieth of a micro-batch as padding, on average. */
enum { BUCKETS_PER_DOUBLING = 8, TOKEN_MULTIPLE = 16 };

void batch_add_field(SampleFormat *format, const char *name, BatchAxis axis, Shape row)
{
    assert(format->field_count < COUNT_OF(format->fields) && row.rank < MAX_RANK);
    format->fields[format->field_count++] = (BatchField){name, axis, row, 0};
}

static Capacity capacity_of(const TextFormat *text, int64_t samples, int64_t tokens)
{
    int64_t targets = text->most_targets ? text->most_targets(text, samples, tokens) : tokens;
    return (Capacity){tokens, targets};
}

LengthBuckets batch_length_buckets(const SampleFormat *format, int64_t samples)
{
    const TextFormat *text = &format->text;
    int64_t top = samples * text->length;
    LengthBuckets buckets = {0};
    int64_t stride = TOKEN_MULTIPLE;
    for (int64_t tokens = stride; text->is_ragged && tokens < smaller(top, INT32_MAX);
         tokens += stride) {
        buckets.capacities[buckets.count++] = capacity_of(text, samples, tokens);
        if (tokens == stride * BUCKETS_PER_DOUBLING * 2)
            stride *= 2;
    }
    buckets.capacities[buckets.count++] = capacity_of(text, samples, top);
    return buckets;
}

int length_bucket_of(const LengthBuckets *buckets, int64_t tokens)
{
    int bucket = 0;
    while (bucket < buckets->count - 1 && buckets->capacities[bucket].tokens < tokens)
        bucket++;
    return bucket;
}

static int64_t rows_along(BatchAxis axis, int64_t samples, Capacity capacity)
{
    int64_t rows[] = {
        [PER_SAMPLE] = samples, [PER_TOKEN] = capacity.tokens, [PER_TARGET] = capacity.targets};
    return rows[axis];
}

BatchLayout batch_layout(const SampleFormat *format, int64_t samples)
{
    Capacity capacity = capacity_of(&format->text, samples, samples * format->text.length);
    BatchLayout layout = {
        .field_count = 1,
        .fields = {{"place", .shape = SHAPE(TYPE_I32, sizeof(MicroBatchHeader) / sizeof(int32_t))}},
        .bytes = sizeof(MicroBatchHeader)};
    for (int i = 0; i < format->field_count; i++) {
        BatchField field = format->fields[i];
        Shape row = field.shape;
        field.shape = (Shape){row.type, row.rank + 1, {rows_along(field.axis, samples, capacity)}};
        memcpy(field.shape.dims + 1, row.dims, row.rank * sizeof *row.dims);
        field.offset = round_up(layout.bytes, FIELD_ALIGNMENT);
        layout.bytes = field.offset + shape_bytes(field.shape);
        layout.fields[layout.field_count++] = field;
    }
    return layout;
}

BatchLayout batch_layout_at(const SampleFormat *format, int64_t samples, Capacity capacity)
{
    BatchLayout layout = batch_layout(format, samples);
    for (int i = 1; i < layout.field_count; i++)
        layout.fields[i].shape.dims[0] = rows_along(layout.fields[i].axis, samples, capacity);
    return layout;
}

const BatchField *batch_field(const BatchLayout *layout, const char *name)
{
    for (int i = 0; i < layout->field_count; i++)
        if (strcmp(layout->fields[i].name, name) == 0)
            return &layout->fields[i];
    return NULL;
}

void *batch_field_data(const BatchLayout *layout, const void *batch, const char *name)
{
    const BatchField *field = batch_field(layout, name);
    return field ? (char *)batch + field->offset : NULL;
}

Occupancy batch_occupancy(const BatchLayout *layout, const void *batch, Capacity capacity)
{
    const int32_t *spans = batch_field_data(layout, batch, "spans");
    const int32_t *labels = batch_field_data(layout, batch, "labels");
    int64_t samples = spans ? batch_field(layout, "spans")->shape.dims[0] : 0;
    Occupancy occupancy = {0};
    for (int64_t n = 0; n < samples; n++) {
        int64_t length = spans[2 * n + 1];
        occupancy.tokens += length;
        occupancy.pairs += length * length;
    }
    for (int64_t i = 0; i < capacity.targets; i++)
        occupancy.targets += labels[i] != NO_TARGET;
    return occupancy;
}
