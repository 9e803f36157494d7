#include "tests/simulator/libraries/view.h"

#include <stdatomic.h>
#include <stdlib.h>

size_t view_element_bytes(const View *view)
{
    switch (view->type) {
    case CUDNN_DATA_BOOLEAN:
        return 1;
    case CUDNN_DATA_BFLOAT16:
    case CUDNN_DATA_HALF:
        return sizeof(uint16_t);
    case CUDNN_DATA_FLOAT:
    case CUDNN_DATA_INT32:
        return sizeof(int32_t);
    case CUDNN_DATA_INT64:
        return sizeof(int64_t);
    default:
        return 0;
    }
}

int64_t view_elements(const View *view)
{
    return view->sizes[0] * view->sizes[1] * view->sizes[2] * view->sizes[3];
}

int64_t view_extent(const View *view)
{
    int64_t extent = 1;
    for (int axis = 0; axis < AXES; axis++)
        extent += (view->sizes[axis] - 1) * view->strides[axis];
    return extent;
}

/* Each axis must step over all that the finer ones reach. */
bool view_folds(const View *view)
{
    for (int axis = 0; axis < AXES; axis++) {
        int64_t reach = 0;
        for (int finer = 0; finer < AXES; finer++)
            if (finer != axis && view->strides[finer] <= view->strides[axis])
                reach += (view->sizes[finer] - 1) * view->strides[finer];
        if (view->sizes[axis] > 1 && reach >= view->strides[axis])
            return true;
    }
    return false;
}

static int64_t row_count(const View *view)
{
    return view_elements(view) / view->sizes[3];
}

static int64_t row_start(const View *view, int64_t row)
{
    const int64_t *sizes = view->sizes;
    return row / sizes[2] / sizes[1] * view->strides[0] +
           row / sizes[2] % sizes[1] * view->strides[1] + row % sizes[2] * view->strides[2];
}

/* Marks the tensor's bytes, and tells whether one was marked before. */
static bool claim(bool *taken, const View *view)
{
    int64_t bytes = (int64_t)view_element_bytes(view);
    bool met = false;
    for (int64_t row = 0; row < row_count(view); row++) {
        bool *element = taken + row_start(view, row) * bytes;
        for (int64_t j = 0; j < view->sizes[3]; j++)
            for (int64_t i = 0; i < bytes; i++) {
                met |= element[j * view->strides[3] * bytes + i];
                element[j * view->strides[3] * bytes + i] = true;
            }
    }
    return met;
}

bool views_collide(const View *a, Span a_span, const View *b, Span b_span)
{
    if (!span_overlaps(a_span, b_span))
        return false;
    CUdeviceptr first = a_span.address < b_span.address ? a_span.address : b_span.address;
    bool *taken = sim_allocate(a_span.bytes + b_span.bytes);
    claim(taken + (a_span.address - first), a);
    bool met = claim(taken + (b_span.address - first), b);
    free(taken);
    return met;
}

static float read_number(const View *view, const void *tensor, int64_t at)
{
    switch (view->type) {
    case CUDNN_DATA_BOOLEAN:
        return (float)(((const uint8_t *)tensor)[at] != 0);
    case CUDNN_DATA_INT32:
        return (float)((const int32_t *)tensor)[at];
    case CUDNN_DATA_INT64:
        return (float)((const int64_t *)tensor)[at];
    default:
        return element_read(tensor, view_element(view), at);
    }
}

void view_gather(float *dense, const View *view, const void *tensor)
{
    for (int64_t row = 0; row < row_count(view); row++) {
        int64_t start = row_start(view, row);
        for (int64_t j = 0; j < view->sizes[3]; j++)
            *dense++ = read_number(view, tensor, start + j * view->strides[3]);
    }
}

void view_scatter(void *tensor, const View *view, const float *dense)
{
    for (int64_t row = 0; row < row_count(view); row++) {
        int64_t start = row_start(view, row);
        for (int64_t j = 0; j < view->sizes[3]; j++)
            element_write(tensor, view_element(view), start + j * view->strides[3], *dense++);
    }
}

float view_jitter(const View *view, float value)
{
    static atomic_ulong count;
    uint64_t state = count++;
    int bits = element_bits(view_element(view));
    return sim_random(&state) & 1 ? value - ldexpf(value, -bits) : value;
}
