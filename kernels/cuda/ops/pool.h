/* The arguments of pool.cu. */
#pragma once

#include "kernels/kernels.h"

typedef struct Plane {
    uint32_t height;
    uint32_t width;
} Plane;

PORTABLE Plane plane_of(Shape image)
{
    Plane plane = {(uint32_t)image.dims[1], (uint32_t)image.dims[2]};
    return plane;
}

typedef struct Pooling {
    Window window;
    Plane input; /* of x */
    Plane output;
    uint32_t channels;
} Pooling;

PORTABLE Pooling pooling_of(Window window, Shape x, Shape y)
{
    Pooling pooling = {window, plane_of(x), plane_of(y), (uint32_t)x.dims[3]};
    return pooling;
}

/* `to` and `from` are y and x, or dx and dy. */
typedef struct PoolArguments {
    void *to;
    const void *from;
    uint8_t *argmax;
    Pooling pooling;
    uint32_t count; /* of the elements of `to` */
} PoolArguments;
