#include "base/batch.h"

#include <assert.h>
#include <string.h>

enum { FIELD_ALIGNMENT = 256 };

/* Eight buckets to each doubling leave a twentieth of a micro-batch as padding, on average. */
enum { BUCKETS_PER_DOUBLING = 8, TOKEN_MULTIPLE = 16 };

/* With `by_longest`, each power of two from SHORTEST_LIMIT on has its own series of buckets. To
 * keep their graphs few, tokens go in steps of up to a tile of a GPU's matmul. */
enum { SHORTEST_LIMIT = 64, TILE_TOKENS = 128, MOST_BUCKETS_BY_LONGEST = 128 };

typedef struct TokenSteps {
    int64_t smallest;
    int64_t per_doubling;
} TokenSteps;

void batch_add_field(SampleFormat *format, const char *name, BatchAxis axis, Shape row)
{
    assert(format->field_count < COUNT_OF(format->fields) && row.rank < MAX_RANK);
    format->fields[format->field_count++] = (BatchField){name, axis, row, 0};
}

static Capacity capacity_of(const TextFormat *text, int64_t samples, int64_t tokens,
                            int64_t longest)
{
    int64_t targets = text->most_targets ? text->most_targets(text, samples, tokens) : tokens;
    return (Capacity){tokens, targets, longest};
}

/* One that does not fit is only counted. */
static void add_bucket(LengthBuckets *buckets, Capacity capacity)
{
    if (buckets->count < MAX_LENGTH_BUCKETS)
        buckets->capacities[buckets->count] = capacity;
    buckets->count++;
}

/* For the micro-batches whose longest sample has more than `above` tokens, and up to `longest`.
 * No bucket but the largest is full, which would give it the largest one's layout (sequence.h) and
 * cost another pair of fused kernels to compile. */
static void add_series(LengthBuckets *buckets, const TextFormat *text, int64_t samples,
                       TokenSteps steps, int64_t above, int64_t longest)
{
    int64_t top = samples * longest;
    int64_t stride = steps.smallest;
    for (int64_t tokens = stride; text->is_ragged && tokens < smaller(top, INT32_MAX);
         tokens += stride) {
        if (tokens > above)
            add_bucket(buckets, capacity_of(text, samples, tokens, longest));
        if (tokens == stride * steps.per_doubling * 2)
            stride *= 2;
    }
    if (longest == text->length)
        add_bucket(buckets, capacity_of(text, samples, top, longest));
}

static LengthBuckets buckets_by_longest(const TextFormat *text, int64_t samples, TokenSteps steps)
{
    LengthBuckets buckets = {0};
    int64_t above = 0;
    /* A limit that is close to the whole length would save little. */
    for (int64_t longest = SHORTEST_LIMIT; 4 * longest <= 3 * text->length; longest *= 2) {
        add_series(&buckets, text, samples, steps, above, longest);
        above = longest;
    }
    add_series(&buckets, text, samples, steps, above, text->length);
    return buckets;
}

LengthBuckets batch_length_buckets(const SampleFormat *format, int64_t samples)
{
    const TextFormat *text = &format->text;
    TokenSteps steps = {TOKEN_MULTIPLE, BUCKETS_PER_DOUBLING};
    LengthBuckets buckets = {0};
    if (!text->is_ragged || !text->by_longest) {
        add_series(&buckets, text, samples, steps, 0, text->length);
        return buckets;
    }
    /* A step stays under a 64th of a full micro-batch. */
    while (steps.smallest < TILE_TOKENS && 128 * steps.smallest < samples * text->length)
        steps.smallest *= 2;
    do {
        buckets = buckets_by_longest(text, samples, steps);
        steps.per_doubling /= 2;
    } while (buckets.count > MOST_BUCKETS_BY_LONGEST && steps.per_doubling);
    assert(buckets.count <= MAX_LENGTH_BUCKETS);
    return buckets;
}

int length_bucket_of(const LengthBuckets *buckets, int64_t tokens, int64_t longest)
{
    return length_bucket_holding(buckets, (Capacity){.tokens = tokens, .longest = longest});
}

int length_bucket_holding(const LengthBuckets *buckets, Capacity needed)
{
    for (int bucket = 0; bucket < buckets->count - 1; bucket++) {
        Capacity capacity = buckets->capacities[bucket];
        if (needed.tokens <= capacity.tokens && needed.targets <= capacity.targets &&
            needed.longest <= capacity.longest)
            return bucket;
    }
    return buckets->count - 1;
}

static int64_t rows_along(BatchAxis axis, int64_t samples, Capacity capacity)
{
    int64_t rows[] = {
        [PER_SAMPLE] = samples, [PER_TOKEN] = capacity.tokens, [PER_TARGET] = capacity.targets};
    return rows[axis];
}

BatchLayout batch_layout(const SampleFormat *format, int64_t samples)
{
    int64_t length = format->text.length;
    Capacity capacity = capacity_of(&format->text, samples, samples * length, length);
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
