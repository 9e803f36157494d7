/* The arguments of im2col.cu. */
#pragma once

#include "kernels/cuda/common/tiling.h"
#include "kernels/cuda/ops/pool.h"

/* Each row of y is a window of x, cell by cell. It is cut off after `terms`, or padded with zeros.
 */
typedef struct Im2colArguments {
    void *y;
    const void *x;
    ConvParameters conv;
    Plane input;
    Plane output;
    uint32_t channels; /* of x */
    uint32_t terms;
    Tiling tiling; /* of y */
} Im2colArguments;
