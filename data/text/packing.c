#include "data/text/packing.h"

#include "data/text/prompt.h"

#include <string.h>

static int32_t *pad_part(void *batch, const BatchLayout *layout, BatchPart part, int32_t padding)
{
    int32_t *values = (int32_t *)((uint8_t *)batch + layout->offset[part]);
    int64_t count = layout->shape[part].rank ? shape_elements(layout->shape[part]) : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = padding;
    return values;
}

TokenPacker packing_begin(void *batch, const SampleFormat *format, int64_t samples,
                          MicroBatchPlace place)
{
    BatchLayout layout = batch_layout(format, samples);
    LengthBuckets length_buckets = batch_length_buckets(format, samples);
    int length_bucket = length_bucket_of(&length_buckets, place.tokens);
    TokenPacker packing = {
        .format = &format->text,
        .place = (MicroBatchPlace *)((uint8_t *)batch + layout.offset[BATCH_PLACE]),
        .ids = pad_part(batch, &layout, BATCH_INPUTS, NO_TOKEN),
        .positions = pad_part(batch, &layout, BATCH_POSITIONS, NO_TOKEN),
        .token_indices = pad_part(batch, &layout, BATCH_TOKEN_INDICES, 0),
        .spans = pad_part(batch, &layout, BATCH_SPANS, 0),
        .labels = pad_part(batch, &layout, BATCH_TARGETS, NO_TARGET),
        .rows = pad_part(batch, &layout, BATCH_ROWS, NO_TOKEN),
        .row_token_indices = pad_part(batch, &layout, BATCH_ROW_TOKEN_INDICES, 0),
        .is_top = length_bucket == length_buckets.count - 1};
    *packing.place = place;
    packing.place->length_bucket = length_bucket;
    return packing;
}

/* Of a row of the next sample. Far into a split that is scored, seats wrap around; nothing is drawn
 * from them there. */
static int32_t seat_of(const TokenPacker *packing, int64_t row)
{
    int64_t sample = packing->place->first_sample + packing->samples;
    return (int32_t)(uint32_t)(sample * packing->format->length + row - packing->next);
}

void packing_add_sample(TokenPacker *packing, int64_t count)
{
    const TextFormat *format = packing->format;
    int64_t first = packing->next;
    int32_t position = format->padding_id;
    for (int64_t row = first; row < first + count; row++) {
        bool counts = packing->ids[row] != format->padding_id;
        packing->positions[row] = counts ? ++position : format->padding_id;
        packing->token_indices[row] = seat_of(packing, row);
    }
    packing->spans[2 * packing->samples] = (int32_t)first;
    packing->spans[2 * packing->samples + 1] = (int32_t)count;
    packing->samples++;
    packing->next += packing->is_top ? format->length : count;
}

void packing_add_target(TokenPacker *packing, int64_t row, int32_t label)
{
    packing->rows[packing->targets] = (int32_t)row;
    packing->row_token_indices[packing->targets] = seat_of(packing, row);
    packing->labels[packing->targets++] = label;
}

void prompt_fill(void *batch, const SampleFormat *format, Tokens tokens, int64_t row)
{
    TokenPacker packing =
        packing_begin(batch, format, 1, (MicroBatchPlace){.tokens = tokens.count});
    memcpy(packing.ids, tokens.ids, tokens.count * sizeof *tokens.ids);
    packing_add_target(&packing, row, NO_TARGET);
    packing_add_sample(&packing, tokens.count);
}
