#include "base/batch.h"

#include <assert.h>

enum { PART_ALIGNMENT = 256 };

BatchLayout batch_layout(Shape sample, int64_t samples)
{
    assert(sample.rank < MAX_RANK);
    Shape inputs = {sample.type, sample.rank + 1, {samples}};
    for (int i = 0; i < sample.rank; i++)
        inputs.dims[i + 1] = sample.dims[i];

    BatchLayout layout = {.shape = {[BATCH_PLACE] = SHAPE(TYPE_I32, 2),
                                    [BATCH_TARGETS] = SHAPE(TYPE_I32, samples),
                                    [BATCH_INPUTS] = inputs}};
    for (int part = 0; part < BATCH_PARTS; part++) {
        layout.offset[part] = round_up(layout.bytes, PART_ALIGNMENT);
        layout.bytes = layout.offset[part] + shape_bytes(layout.shape[part]);
    }
    return layout;
}
