/* The arguments of general.cu. */
#pragma once

#include "base/error.h"
#include "kernels/cuda/common/tiling.h"
#include "kernels/general.h"

/* These kernels learn each tensor's type at run time, and have a variant only for each width: one
 * element, or this many. */
enum { ANY_TYPE_WIDTH = HALVES_PER_VECTOR };

typedef struct AnyTensor {
    void *data; /* NULL if it is absent */
    DataType type;
} AnyTensor;

typedef struct BroadcastArguments {
    AnyTensor y;
    AnyTensor operands[2];
    AnyTensor addend;
    Broadcast broadcast;
    uint32_t count;
    bool multiplies;
} BroadcastArguments;

typedef struct SumAxisArguments {
    AnyTensor y;
    AnyTensor x;
    AnyTensor factor;
    double *partials; /* only with several slices */
    Tiling tiling;
    float divisor;
} SumAxisArguments;

struct Call;
struct LaunchContext;

/* Queues a call of sum_axis, whose sums are divided before they are rounded. */
bool sum_axis_queue(struct LaunchContext *context, const struct Call *call, float divisor,
                    Error *err);

typedef struct SpliceArguments {
    AnyTensor y;
    AnyTensor inputs[SPLICE_PARTS];
    AnyTensor addend;
    uint32_t rows[SPLICE_PARTS]; /* of each input */
    SpliceParameters splice;
    uint32_t count;
} SpliceArguments;
