/* The geometry that convolutions and pools share. Their parameters all start with a Window. */
#include "model/operators/operators.h"

#include <inttypes.h>

/* How far the window can slide along an axis of the padded image. */
static int64_t slack(const Window *window, Shape x, int axis)
{
    return x.dims[1 + axis] + 2 * (int64_t)window->padding[axis] - window->size[axis];
}

bool window_fits(const Window *window, Shape x, Error *err)
{
    if (slack(window, x, 0) < 0 || slack(window, x, 1) < 0)
        return refuse(err,
                      "a %dx%d kernel does not fit its %" PRId64 "x%" PRId64
                      " input; use larger images, or a smaller kernel, more padding or less "
                      "pooling before it",
                      window->size[0], window->size[1], x.dims[1], x.dims[2]);
    return true;
}

Shape window_result(const Window *window, Shape x)
{
    for (int axis = 0; axis < 2; axis++)
        x.dims[1 + axis] = slack(window, x, axis) / window->stride[axis] + 1;
    return x;
}

void window_infer(Shape out[], const Node *node)
{
    out[0] = window_result(node->parameters, node->in[0]->shape);
}

ShortText window_describe(const Node *node)
{
    const Window *window = node->parameters;
    return short_text("%dx%d stride %dx%d padding %dx%d", window->size[0], window->size[1],
                      window->stride[0], window->stride[1], window->padding[0], window->padding[1]);
}
