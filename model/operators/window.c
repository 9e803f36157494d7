/* The geometry that convolutions and pools share. */
#include "model/operators/operators.h"

#include <inttypes.h>
#include <stdio.h>

bool window_infer(Shape *y, Shape x, Window window, Error *err)
{
    *y = x;
    for (int axis = 0; axis < 2; axis++) {
        int64_t slack = x.dims[1 + axis] + 2 * (int64_t)window.padding[axis] - window.size[axis];
        if (slack < 0)
            return refuse(err,
                          "a %dx%d kernel does not fit its %" PRId64 "x%" PRId64
                          " input; use a smaller kernel, more padding, or less pooling before it",
                          window.size[0], window.size[1], x.dims[1], x.dims[2]);
        y->dims[1 + axis] = slack / window.stride[axis] + 1;
    }
    return true;
}

ShortText window_text(Window window)
{
    ShortText result;
    snprintf(result.text, sizeof result.text, "%dx%d stride %dx%d padding %dx%d", window.size[0],
             window.size[1], window.stride[0], window.stride[1], window.padding[0],
             window.padding[1]);
    return result;
}
