/* The arguments of upsample.cu. */
#pragma once

#include "base/common.h"

/* `to` and `from` are y and x, or dx and dy. */
typedef struct UpsampleArguments {
    void *to;
    const void *from;
    uint32_t columns; /* of x */
    uint32_t scale_h; /* the rows and columns of y that a pixel of x becomes */
    uint32_t scale_w;
    uint32_t channels;
    uint32_t count; /* of the elements of `to` */
} UpsampleArguments;
