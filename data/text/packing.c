#include "data/text/packing.h"

#include "data/text/prompt.h"

#include <assert.h>
#include <string.h>

static const Shape one_integer = {.type = TYPE_I32};

SampleFormat packing_format(TextFormat text)
{
    SampleFormat format = {SHAPE(TYPE_I32, text.length), .text = text};
    batch_add_field(&format, "labels", PER_TARGET, one_integer);
    batch_add_field(&format, "ids", PER_TOKEN, one_integer);
    batch_add_field(&format, "positions", PER_TOKEN, one_integer);
    batch_add_field(&format, "token_indices", PER_TOKEN, one_integer);
    batch_add_field(&format, "spans", PER_SAMPLE, SHAPE(TYPE_I32, 2));
    if (text.token_types)
        batch_add_field(&format, "token_types", PER_TOKEN, one_integer);
    return format;
}

void packing_add_row_fields(SampleFormat *format)
{
    batch_add_field(format, "rows", PER_TARGET, one_integer);
    batch_add_field(format, "row_token_indices", PER_TARGET, one_integer);
}

static int32_t *pad(void *batch, const BatchLayout *layout, const char *name, int32_t padding)
{
    const BatchField *field = batch_field(layout, name);
    if (!field)
        return NULL;
    int32_t *values = (int32_t *)((uint8_t *)batch + field->offset);
    int64_t count = shape_elements(field->shape);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = padding;
    return values;
}

TokenPacker packing_begin(void *batch, const TextFormat *format, const BatchLayout *layout,
                          const LengthBuckets *buckets, MicroBatchHeader place, Capacity needed)
{
    int bucket = length_bucket_holding(buckets, needed);
    TokenPacker packer = {.format = format,
                          .place = batch,
                          .ids = pad(batch, layout, "ids", NO_TOKEN),
                          .positions = pad(batch, layout, "positions", NO_TOKEN),
                          .token_indices = pad(batch, layout, "token_indices", 0),
                          .spans = pad(batch, layout, "spans", 0),
                          .labels = pad(batch, layout, "labels", NO_TARGET),
                          .rows = pad(batch, layout, "rows", NO_TOKEN),
                          .row_token_indices = pad(batch, layout, "row_token_indices", 0),
                          .token_types = pad(batch, layout, "token_types", NO_TOKEN),
                          .is_largest = bucket == buckets->count - 1};
    *packer.place = place;
    packer.place->length_bucket = bucket;
    return packer;
}

/* Of a row of the next sample. Far into a split that is evaluated, the index wraps around; no
 * random number is drawn from it there. */
static int32_t token_index(const TokenPacker *packer, int64_t row)
{
    int64_t sample = packer->place->first_sample + packer->samples;
    return (int32_t)(uint32_t)(sample * packer->format->length + row - packer->next);
}

void packing_add_sample(TokenPacker *packer, int64_t count)
{
    const TextFormat *format = packer->format;
    int64_t first = packer->next;
    int32_t position = format->padding_id;
    for (int64_t row = first; row < first + count; row++) {
        bool counts = packer->ids[row] != format->padding_id;
        packer->positions[row] = counts ? ++position : format->padding_id;
        packer->token_indices[row] = token_index(packer, row);
    }
    packer->spans[2 * packer->samples] = (int32_t)first;
    packer->spans[2 * packer->samples + 1] = (int32_t)count;
    packer->samples++;
    packer->next += packer->is_largest ? format->length : count;
}

void packing_add_target(TokenPacker *packer, int64_t row, int32_t label)
{
    packer->rows[packer->targets] = (int32_t)row;
    packer->row_token_indices[packer->targets] = token_index(packer, row);
    packer->labels[packer->targets++] = label;
}

static int64_t one_target_each(const TextFormat *format, int64_t samples, int64_t tokens)
{
    (void)format, (void)tokens;
    return samples;
}

SampleFormat prompt_format(TextFormat text)
{
    text.is_ragged = true;
    text.most_targets = one_target_each;
    SampleFormat format = packing_format(text);
    packing_add_row_fields(&format);
    return format;
}

void prompt_fill(void *batch, const SampleFormat *format, Tokens tokens, int64_t row)
{
    BatchLayout layout = batch_layout(format, 1);
    LengthBuckets buckets = batch_length_buckets(format, 1);
    TokenPacker packer = packing_begin(batch, &format->text, &layout, &buckets,
                                       (MicroBatchHeader){.tokens = tokens.count},
                                       (Capacity){tokens.count, .longest = tokens.count});
    assert(packer.ids && packer.rows);
    memcpy(packer.ids, tokens.ids, tokens.count * sizeof *tokens.ids);
    packing_add_target(&packer, row, NO_TARGET);
    packing_add_sample(&packer, tokens.count);
}
