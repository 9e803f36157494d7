/* The arguments of vocabulary_loss.cu. */
#pragma once

#include "kernels/cuda/ops/loss.h"

/* y is x, and then zeros. */
typedef struct PadArguments {
    void *y;
    const void *x;
    uint32_t x_count;
    uint32_t y_count;
    DataType x_type;
} PadArguments;

typedef struct VocabularyArguments {
    LossArguments loss; /* of all rows, without logits */
    void *logits;       /* of a tile, without the bias */
    const float *bias;
    uint32_t top; /* the tile's first row */
    uint32_t classes;
    RowMapping mapping;   /* of the tile, with its padding */
    bool writes_gradient; /* the logits become their gradients, which in the padding are
                           * only finite */
} VocabularyArguments;
