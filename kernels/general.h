/* The kernels that join the branches of any graph. The conventions are those of kernels.h, except
 * that each tensor has its own type, f32 or the call's low precision. So an activation meets an
 * fp32 weight without a cast. */
#pragma once

#include "kernels/backend.h"

/* broadcast_add: a, b -> y = a + b.
 * multiply: a, b, addend? -> y = a * b + addend, where the product is rounded to f32.
 * a and b broadcast to y by NumPy's rule. The addend is shaped as y. y may be any input that has
 * its shape. */

/* How y's index gives those of a and b. Neighbouring dimensions that broadcast alike are merged, so
 * that the last is as long as it can be. */
typedef struct Broadcast {
    uint32_t dims[MAX_RANK];       /* of y, padded on the left with ones */
    uint32_t strides[2][MAX_RANK]; /* of a and b, in elements; 0 where one stretches */
} Broadcast;

/* A dimension of the shape, after it is padded on the left to MAX_RANK. */
static inline int64_t padded_dim(Shape shape, int axis)
{
    axis -= MAX_RANK - shape.rank;
    return axis < 0 ? 1 : shape.dims[axis];
}

static inline Broadcast broadcast_of(Shape y, Shape a, Shape b)
{
    Broadcast broadcast = {{1, 1, 1, 1}, {{0}}};
    uint32_t steps[2] = {1, 1};
    int merged = MAX_RANK;
    for (int axis = MAX_RANK - 1; axis >= 0; axis--) {
        uint32_t length = (uint32_t)padded_dim(y, axis);
        if (length == 1)
            continue;
        const bool moves[2] = {padded_dim(a, axis) > 1, padded_dim(b, axis) > 1};
        bool is_new = merged == MAX_RANK || moves[0] != (broadcast.strides[0][merged] > 0) ||
                      moves[1] != (broadcast.strides[1][merged] > 0);
        merged -= is_new;
        broadcast.dims[merged] *= length;
        for (int i = 0; i < 2; i++) {
            if (moves[i] && is_new)
                broadcast.strides[i][merged] = steps[i];
            if (moves[i])
                steps[i] *= length;
        }
    }
    return broadcast;
}

/* sum_axis: x [G, R, C], factor? [G, R, C] -> y [G, C], the sum over R of x * factor.
 * The tensors may have any shapes with so many elements. */
typedef struct SumAxisParameters {
    int32_t groups;
    int32_t rows;
    int32_t columns;
} SumAxisParameters;

/* splice: up to SPLICE_PARTS inputs, addend? -> y. It concatenates, slices and pads.
 * Each tensor is taken as a matrix, of any shape with so many elements. Part i copies some columns
 * of input i into y, whose other columns are zeros; then the addend is added. The parts rise in y
 * and do not overlap. An input with fewer rows than y is repeated. The addend is shaped as y, which
 * may be it. */
enum { SPLICE_PARTS = 4, SPLICE_ADDEND = SPLICE_PARTS };

typedef struct SplicePart {
    int32_t columns;  /* of the input */
    int32_t from, to; /* the first column that is copied, in the input and in y */
    int32_t count;
} SplicePart;

typedef struct SpliceParameters {
    int32_t columns; /* of y */
    int32_t part_count;
    SplicePart parts[SPLICE_PARTS];
} SpliceParameters;
