/* The arguments of depthwise.cu. */
#pragma once

#include "kernels/cuda/common/tiling.h"
#include "kernels/cuda/ops/pool.h"

/* A thread keeps this much of a pixel, so that its channels' weights all fit in its registers. */
enum { DEPTHWISE_BYTES = 4 };

/* The windows that have kernels, as X(size, stride, the patches of conv, dgrad and wgrad). A patch
 * is the rows and columns that a thread takes at a time: of dx for dgrad, and else of y. Larger
 * ones load less twice, but spill registers on some GPU or were slower on an H100. */
#define DEPTHWISE_WINDOWS(X)  \
    X(3, 1, 7, 2, 7, 2, 4, 2) \
    X(3, 2, 2, 2, 4, 4, 1, 4) \
    X(5, 1, 2, 7, 4, 2, 1, 4) \
    X(5, 2, 2, 2, 2, 4, 1, 2) \
    X(7, 1, 4, 4, 4, 4, 4, 4)

typedef struct DepthwiseArguments {
    void *x; /* or the gradient of each of these three */
    void *w;
    void *y;
    double *partials; /* of dw, as [channels, size, size, slices] */
    Plane input;
    Plane output;
    Plane patches; /* in an image */
    uint32_t padding[2];
    Tiling tiling; /* whose rows are the patches */
} DepthwiseArguments;

/* More blocks hide more latency, but larger windows need their registers. */
#define DEPTHWISE_BLOCKS_PER_SM(size) ((size) == 3 ? 3 : (size) == 5 ? 2 : 1)
