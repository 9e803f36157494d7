#include "base/batch.h"

#include <assert.h>

enum { PART_ALIGNMENT = 256 };

BatchLayout batch_layout(const SampleFormat *format, int64_t samples)
{
    Shape sample = format->shape;
    assert(sample.rank < MAX_RANK);
    Shape inputs = {sample.type, sample.rank + 1, {samples}};
    for (int i = 0; i < sample.rank; i++)
        inputs.dims[i + 1] = sample.dims[i];

    BatchLayout layout = {.shape = {[BATCH_PLACE] = SHAPE(TYPE_I32, sizeof(ShardPlace) / 4),
                                    [BATCH_TARGETS] = SHAPE(TYPE_I32, samples),
                                    [BATCH_INPUTS] = inputs}};
    if (format->values)
        layout.shape[BATCH_VALUES] = SHAPE(TYPE_F32, samples, format->values);
    if (format->mixes) {
        layout.shape[BATCH_PARTNERS] = SHAPE(TYPE_I32, samples);
        layout.shape[BATCH_SHARES] = SHAPE(TYPE_F32, samples);
    }
    for (int part = 0; part < BATCH_PARTS; part++) {
        layout.offset[part] = round_up(layout.bytes, PART_ALIGNMENT);
        if (layout.shape[part].rank)
            layout.bytes = layout.offset[part] + shape_bytes(layout.shape[part]);
    }
    return layout;
}
